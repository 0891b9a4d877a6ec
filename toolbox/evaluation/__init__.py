"""Scoring detections against a split's original annotations."""

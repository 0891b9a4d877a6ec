"""From a path to checked splits: finding the format, reading it, verifying images and choosing roles."""

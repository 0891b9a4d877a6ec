"""The values that pass between data, models, evaluation and the engine."""

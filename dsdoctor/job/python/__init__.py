"""Reads the entry script with `ast`, for what it does with DeepSpeed. It is never imported or run."""

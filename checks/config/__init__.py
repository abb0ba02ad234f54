"""The DeepSpeed config."""

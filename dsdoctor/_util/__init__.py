"""Small helpers that know nothing of DeepSpeed."""

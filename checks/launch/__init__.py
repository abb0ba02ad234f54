"""The launch command and the entry script."""

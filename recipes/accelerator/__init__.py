"""The GPUs and their driver, and how ranks communicate."""

"""From a failed import, build or load to its cause."""

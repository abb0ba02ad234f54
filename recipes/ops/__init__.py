"""DeepSpeed's ops and their caches."""

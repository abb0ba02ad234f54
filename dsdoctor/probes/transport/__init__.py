"""Starts probes and caches their answers, on this machine or on a node."""

"""Runs the probes and turns what they send into facts."""

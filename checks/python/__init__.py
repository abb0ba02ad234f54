"""The interpreter, and the probes that ran in it."""

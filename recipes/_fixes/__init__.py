"""Fixes that several recipes offer."""

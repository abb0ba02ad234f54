"""Follows a shell script as bash would, up to its launch commands. It starts no program and writes no file."""

"""Builds a `Job` from a launch command, script, config and entry script. It never runs the user's code."""

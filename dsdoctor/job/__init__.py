"""From a launch command, script, config and entry script to a `Job`. Nothing of the user's is ever run."""

"""What `--help` and the smaller commands need to know, without importing the rest."""

DEFAULT_TIMEOUT = 300  # Seconds for each probe.
DEFAULT_PATIENCE = 120  # Seconds that a stage of `smoke` may make no progress.
USUAL_LAUNCH_JSON = ".vscode/launch.json"
SCHEMA = 1  # The version of the format of every JSON document.

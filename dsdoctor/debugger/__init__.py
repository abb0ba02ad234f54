"""`vscode`: debugger configurations made from a job, merged into launch.json, and reviewed."""

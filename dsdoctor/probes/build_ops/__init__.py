"""The half of `build-ops` that runs in the target. It builds and verifies, and installs nothing."""

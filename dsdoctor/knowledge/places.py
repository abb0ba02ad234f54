"""Kinds of place that a job runs in."""

CONTAINERS = {"docker", "podman", "kubernetes", "apptainer"}

"""Kinds of place that a job runs in."""

from collections.abc import Collection

# These run an OCI image, with its own /dev/shm and few capabilities. Apptainer shares the host's.
OCI_CONTAINERS = {"docker", "podman", "kubernetes"}
CONTAINERS = {*OCI_CONTAINERS, "apptainer"}


def may_change_python(kind: str, places: Collection[str]) -> bool:
    """A system Python outside a container is the user's to change, never ours."""
    return kind != "system" or not CONTAINERS.isdisjoint(places)


def container_program(places: Collection[str]) -> str:
    """The one that the user starts the container with. Under Kubernetes they start none."""
    return "" if "kubernetes" in places else next((name for name in ("podman", "docker") if name in places), "")

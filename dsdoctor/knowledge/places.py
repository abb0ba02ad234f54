"""Kinds of place that a job runs in."""

from collections.abc import Collection

from dsdoctor.facts.hardware import Place
from dsdoctor.facts.software import EnvironmentKind

# These run an OCI image, with its own /dev/shm and few capabilities. Apptainer shares the host's.
OCI_CONTAINERS = {Place.DOCKER, Place.PODMAN, Place.KUBERNETES}
CONTAINERS = {*OCI_CONTAINERS, Place.APPTAINER}


def may_change_python(kind: EnvironmentKind, places: Collection[Place]) -> bool:
    """dsdoctor never changes a system Python, unless it is inside a container."""
    return kind is not EnvironmentKind.SYSTEM or not CONTAINERS.isdisjoint(places)


def container_program(places: Collection[Place]) -> str:
    """The program that the user starts the container with. Under Kubernetes there is none."""
    if Place.KUBERNETES in places:
        return ""
    return next((place.value for place in (Place.PODMAN, Place.DOCKER) if place in places), "")

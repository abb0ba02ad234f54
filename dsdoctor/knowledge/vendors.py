"""What differs between the makers of GPUs. To support another, add a record here and a `GpuVendor` for it."""

from dataclasses import dataclass

from dsdoctor.facts import Facts
from dsdoctor.facts.hardware import GpuVendor


@dataclass(frozen=True)
class Vendor:
    title: str
    platform: str  # What torch must be built for.
    visible_devices_variable: str
    monitor: str
    list_processes: str
    kubernetes_resource: str
    apptainer_option: str
    docker_options: str
    podman_options: str
    torch_index: str = ""  # For a shell, if dsdoctor does not choose this vendor's torch itself.


NVIDIA = Vendor(
    title="NVIDIA",
    platform="CUDA",
    visible_devices_variable="CUDA_VISIBLE_DEVICES",
    monitor="nvidia-smi",
    list_processes="nvidia-smi --query-compute-apps=pid,name,used_memory --format=csv",
    kubernetes_resource="nvidia.com/gpu",
    apptainer_option="--nv",
    docker_options="--gpus all",
    podman_options="--device nvidia.com/gpu=all",
)
AMD = Vendor(
    title="AMD",
    platform="ROCm",
    visible_devices_variable="HIP_VISIBLE_DEVICES",
    monitor="rocm-smi",
    list_processes="rocm-smi --showpids",
    kubernetes_resource="amd.com/gpu",
    apptainer_option="--rocm",
    docker_options="--device /dev/kfd --device /dev/dri",
    podman_options="--device /dev/kfd --device /dev/dri",
    torch_index='"https://download.pytorch.org/whl/rocm$(cut -d. -f1,2 /opt/rocm/.info/version)"',
)
VENDORS = {GpuVendor.NVIDIA: NVIDIA, GpuVendor.AMD: AMD}


def vendor_of_the_gpus(facts: Facts) -> Vendor | None:
    """None if the machine shows no GPU. Where it has both kinds, NVIDIA's count."""
    found = {sign.vendor for sign in facts.machine.gpu_signs} if facts.machine else set()
    if facts.nvidia:
        found.add(GpuVendor.NVIDIA)
    return next((vendor for name, vendor in VENDORS.items() if name in found), None)

import fcntl
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import stacks
from gpu_lab import GpuLab

WARM_OPS = ("fused_adam", "cpu_adam")


@pytest.fixture
def cold(tmp_path, request):
    """With nothing in its JIT cache."""
    return GpuLab(tmp_path, request.node.name.removeprefix("test_"))


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """A JIT cache as a real job leaves it, which the first test to ask for it builds."""
    folder = stacks.ROOT / "gpu-warm-cache"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            lab = GpuLab(tmp_path_factory.mktemp("warm"), "warm-cache")
            with ThreadPoolExecutor() as pool:
                list(pool.map(lab.assert_job_works, WARM_OPS))
            shutil.move(lab.cache, folder)
    return folder


@pytest.fixture
def gpu(cold, warm_cache):
    shutil.copytree(warm_cache, cold.cache)
    return cold

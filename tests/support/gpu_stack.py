"""The stack of `tests/run --gpu`, for a machine with no network that has Python 3.12, torch, nvcc and transformers.

`download` fills the folder that travels to that machine. `build` runs there, with the machine's own Python.
"""

import lzma
import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import stacks

PROJECT = Path(__file__).resolve().parents[2]
WHEELS = PROJECT / ".gpu-wheels"
MOST_BYTES = 50_000_000
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29)))
FOR_THE_TESTS = ("hypothesis", "pytest", "pytest-xdist", "setuptools")
FOR_DEEPSPEED = ("einops", "hjson", "msgpack", "ninja", "psutil", "py-cpuinfo", "pydantic", "tqdm")
# All else that these need came with torch and transformers.
WITHOUT_DEPENDENCIES = ("accelerate==1.16.0", "nvidia-cutlass==4.2.0.0")
DEEPSPEED = "deepspeed==0.20.4"
# The libcuda that a CUDA 12.9 image has in /usr/local/cuda/compat. A newer driver refuses it.
COMPAT = "cuda-compat-impl=575.57.08"


ORDER = ("verdicts", "commands", "occupied", "ops")  # The parts, the most telling first.
SIDE_BY_SIDE = ("verdicts", "commands")  # Their tests run on all cores at once.


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def download():
    from importlib.metadata import requires

    shutil.rmtree(WHEELS, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    for_there = [*pip, "download", "--dest", WHEELS, "--only-binary=:all:", "--python-version=3.12"]
    for_there += (f"--platform={platform}" for platform in PLATFORMS)
    ours = [line for line in requires("dsdoctor") if ";" not in line]
    run(*for_there, *ours, *FOR_THE_TESTS, *FOR_DEEPSPEED)
    run(*for_there, "--no-deps", *WITHOUT_DEPENDENCIES)
    run(*pip, "wheel", "--no-deps", "--wheel-dir", WHEELS, DEEPSPEED)
    with tempfile.TemporaryDirectory() as folder:
        stacks.conda(folder, "libaio", COMPAT)
        for pattern in ("include/libaio.h", "lib/libaio.so.1", "cuda-compat/libcuda.so.1"):
            path = Path(folder, pattern)
            (WHEELS / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
    size = sum(path.stat().st_size for path in WHEELS.iterdir())
    if size > MOST_BYTES:
        sys.exit(f"{WHEELS} holds {size:,} bytes, and the limit is {MOST_BYTES:,}")
    print(f"Take {WHEELS} ({size / 1e6:.0f} MB) to the GPU machine with the checkout.")


def install(folder, *requirements):
    (pip,) = WHEELS.glob("pip-*.whl")
    run(folder / "bin/python", pip / "pip", "install", "--quiet", "--no-index", "--find-links", WHEELS, *requirements)


def runner(folder):
    """dsdoctor and pytest, apart from the stack that they examine."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    install(folder, "--editable", PROJECT, *FOR_THE_TESTS)


def target(folder):
    """DeepSpeed, over the machine's own packages."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    borrowed = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    (stacks.site_packages(folder) / "stack.pth").write_text("\n".join(borrowed))
    install(folder, "--ignore-installed", "ninja", "pip")  # The job needs their programs beside its Python.
    install(folder, *FOR_DEEPSPEED)
    install(folder, "--no-deps", "--ignore-installed", DEEPSPEED, *WITHOUT_DEPENDENCIES)
    torchrun = folder / "bin/torchrun"
    torchrun.write_text(f"#!{folder}/bin/python\nfrom torch.distributed.run import main\n\nmain()\n")
    torchrun.chmod(0o755)


def libraries(folder):
    places = {"libaio.h": "libaio/include", "libaio.so.1": "libaio/lib", "libcuda.so.1": "compat"}
    for name, place in places.items():
        (folder / place).mkdir(parents=True)
        (folder / place / name).write_bytes(lzma.decompress((WHEELS / f"{name}.xz").read_bytes()))
    stacks.add_unversioned_links(folder / "libaio/lib")


PARTS = {"gpu-runner": runner, "gpu": target, "gpu-libraries": libraries}


def build():
    if not WHEELS.is_dir():
        sys.exit(f"{WHEELS} is missing. Run `tests/run --gpu-wheels` on a machine with a network, and bring it here.")
    stacks.build_side_by_side([[name] for name in PARTS], PARTS)


def test(arguments):
    """Each part is a file of tests/gpu. They run one after another, because one of them fills the GPU."""
    build()
    named = [word for word in arguments if word in ORDER]
    options = [word for word in arguments if word not in ORDER]
    pytest = [stacks.ROOT / "gpu-runner/bin/pytest", "-q", "--dist=worksteal"]
    workers = {part: len(os.sched_getaffinity(0)) if part in SIDE_BY_SIDE else 0 for part in ORDER}
    failed = [
        part
        for part in named or ORDER
        if subprocess.run(
            [*pytest, f"-n{workers[part]}", f"tests/gpu/test_{part}.py", *options], cwd=PROJECT
        ).returncode
    ]
    sys.exit(f"These parts failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    if sys.argv[1] == "download":
        download()
    else:
        test(sys.argv[2:])

"""Builds the real environments that the tests break. Run it once; each part is kept and shared.

They take about 13 GB, under $DSDOCTOR_TEST_STACKS or ~/.cache/dsdoctor-tests. `--all` adds 5 GB for the thorough tests.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(os.environ.get("DSDOCTOR_TEST_STACKS") or Path.home() / ".cache" / "dsdoctor-tests")
TOOLKIT = ROOT / "nvcc13" / "nvidia" / "cu13"
TOOLKITS = {"cuda": TOOLKIT, "middle": ROOT / "nvcc12-whole"}
WARM_OPS = ("CPUAdamBuilder", "FusedAdamBuilder", "ShareMemCommBuilder")


def pip(stack, *arguments):
    done = subprocess.run([ROOT / stack / "bin" / "python", "-m", "pip", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def site_packages(stack):
    return next((ROOT / stack / "lib").glob("python3.*/site-packages"))


def venv(folder, python, first, deepspeed):
    subprocess.run([python, "-m", "venv", folder], check=True)
    pip(folder.name, "install", *first)
    pip(folder.name, "install", f"deepspeed=={deepspeed}")


def venv_with_own_deepspeed(stack, folder):
    """Its interpreter. It has a copy of the stack's DeepSpeed, and borrows all else."""
    subprocess.run([ROOT / stack / "bin/python", "-m", "venv", "--without-pip", folder], check=True)
    subprocess.run(["cp", "-a", *site_packages(stack).glob("deepspeed*"), site_packages(folder)], check=True)
    borrowed = [path.read_text() for path in site_packages(stack).glob("stack.pth")]  # The stack may borrow too.
    (site_packages(folder) / "stack.pth").write_text("\n".join([str(site_packages(stack)), *borrowed]))
    copy_launchers(stack, folder)
    return folder / "bin/python"


def on_the_cpu_stack(folder, *requirements):
    """A venv that borrows torch, and what else it does not install itself."""
    subprocess.run([ROOT / "cpu/bin/python", "-m", "venv", "--without-pip", folder], check=True)
    (site_packages(folder) / "stack.pth").write_text(str(site_packages("cpu")))
    copy_launchers("cpu", folder)
    pip(folder.name, "install", *requirements)


def copy_launchers(stack, folder):
    for name in ("deepspeed", "torchrun"):
        program = folder / "bin" / name
        program.write_text((ROOT / stack / "bin" / name).read_text().replace(f"{ROOT}/{stack}/", f"{folder}/"))
        program.chmod(0o755)


def older_deepspeed(folder):
    """An older release that trains on the CPU, with its ops built."""
    on_the_cpu_stack(folder, "--no-deps", "-f", ROOT / "wheels", "deepspeed==0.16.9")
    build_ops = [sys.executable, "-m", "dsdoctor", "build-ops", "--no-cache", "--python", folder]
    subprocess.run(build_ops, env={**os.environ, "DS_ACCELERATOR": "cpu"}, check=True, cwd="/")


def conda(folder, *specs):
    from rattler import VirtualPackage, install, solve

    async def create():
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, folder, show_progress=False)

    asyncio.run(create())


def whole_toolkit(folder):
    wheels = [f"nvidia-{name}==13.0.*" for name in ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl")]
    pip("cuda", "install", "--no-deps", "--target", folder, *wheels)
    subprocess.run(["cp", "-rsf", f"{site_packages('cuda')}/nvidia/cu13/.", TOOLKIT], check=True)
    add_unversioned_links(TOOLKIT / "lib")
    (TOOLKIT / "lib64").symlink_to("lib")


def add_unversioned_links(folder):
    for library in list(folder.glob("lib*.so.*")):
        link = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)


def whole_toolkit_12(folder):
    """conda-forge's nvcc, with the libraries and headers that came with torch."""
    for name in ("include", "lib64"):
        (folder / name).mkdir(parents=True)
    (folder / "bin").symlink_to(ROOT / "nvcc12/bin")
    for part in (*(site_packages("middle") / "nvidia").glob("cu*"), *ROOT.glob("nvcc12/targets/*")):
        for source, name in ((part / "include", "include"), (part / "lib", "lib64")):
            if source.exists():
                subprocess.run(["cp", "-rsf", f"{source}/.", folder / name], check=True)
    add_unversioned_links(folder / "lib64")


def wheels(folder):
    """What tests install, offline, to put a stack out of step."""
    for requirement in ("deepspeed==0.13.5", "deepspeed==0.16.9", "torchvision==0.29.1", "pydantic==1.10.*"):
        pip("cpu", "wheel", "--no-deps", "-w", folder, requirement)
    pip("cpu", "download", "-d", folder, "pillow", "pynvml==11.*")
    pip("old", "download", "-d", folder, "pydantic==2.*", "numpy==2.*")
    pip("old", "download", "-d", folder, "setuptools>=82")


def warm_cache(folder):
    """A JIT cache as a real job leaves it."""
    code = "from deepspeed.accelerator import get_accelerator as a\n"
    code += "".join(f"a().create_op_builder({name!r}).load()\n" for name in WARM_OPS)
    env = {"PATH": f"{ROOT}/cpu/bin:/usr/bin:/bin", "TORCH_EXTENSIONS_DIR": str(folder), "DS_ACCELERATOR": "cpu"}
    subprocess.run([ROOT / "cpu/bin/python", "-c", code], env=env, check=True, cwd="/")


def prebuilt_wheel(folder):
    flags = {"DS_BUILD_CPU_ADAM": "1", "DS_ACCELERATOR": "cpu", "PATH": f"{ROOT}/cpu/bin:/usr/bin:/bin"}
    options = ["--no-build-isolation", "--no-cache-dir", "--no-deps", "-q", "-w", folder, "deepspeed==0.20.4"]
    subprocess.run([ROOT / "cpu/bin/python", "-m", "pip", "wheel", *options], env={**os.environ, **flags}, check=True)


def cluster_programs(folder):
    """Debian's sshd, pdsh and Slurm, unpacked to be overlaid on /usr. They run only as root, so others go without."""
    (folder / "debs/partial").mkdir(parents=True)
    if os.geteuid() or not shutil.which("apt-get"):
        return
    names = ("openssh-server", "openssh-client", "pdsh", "slurmctld", "slurmd", "slurm-client", "munge")
    options = ["--download-only", "--reinstall", "--no-install-recommends", "-o", f"Dir::Cache::archives={folder}/debs"]
    for command in (["apt-get", "update", "-qq"], ["apt-get", "install", "-qqy", *options, *names]):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for package in folder.glob("debs/*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, folder], check=True)
    for program in list(folder.glob("usr/*bin/*-wlm")):  # As installing them would.
        program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)


CURRENT = ["numpy", "setuptools", "wheel"]
PARTS = {
    "cpu": lambda folder: venv(folder, sys.executable, ["torch==2.13.0", *CURRENT], "0.20.4"),
    "cuda": lambda folder: venv(folder, sys.executable, ["torch==2.14.1", *CURRENT], "0.20.4"),
    "python310": lambda folder: conda(folder, "python=3.10", "pip"),
    "python315": lambda folder: conda(folder, "python=3.15", "pip"),
    "old": lambda folder: venv(
        folder, ROOT / "python310/bin/python", ["torch==1.13.1", "numpy<2", "pydantic<2", "setuptools<70"], "0.9.2"
    ),
    "nvcc13": whole_toolkit,
    "nvcc12": lambda folder: conda(folder, "cuda-version=12.4", "cuda-nvcc-tools", "cuda-nvcc-impl", "cuda-cudart-dev"),
    "gcc9": lambda folder: conda(folder, "gxx_linux-64=9", "libstdcxx-ng=9"),
    "gcc16": lambda folder: conda(folder, "gxx_linux-64=16"),
    "libaio": lambda folder: conda(folder, "libaio"),
    "cluster": cluster_programs,
    "wheels": wheels,
    "warm-cache": warm_cache,
    "hf": lambda folder: on_the_cpu_stack(folder, "transformers==5.27.1", "accelerate==1.16.0"),
    "older": older_deepspeed,
    "prebuilt": prebuilt_wheel,
    "middle": lambda folder: venv(folder, sys.executable, ["torch==2.6.0", *CURRENT], "0.20.4"),
    "nvcc12-whole": whole_toolkit_12,
    "lock-tools": lambda folder: conda(folder, "pixi", "poetry"),
}


# Downloading and compiling overlap. Within a lane, a part needs those before it.
LANES = (
    ("cpu", "warm-cache", "hf"),
    ("cuda", "nvcc13"),
    ("python310", "python315", "old", "gcc9", "gcc16", "nvcc12", "libaio", "cluster"),
    ("wheels", "older"),
)
ONLY_FOR_THOROUGH_TESTS = ("prebuilt", "middle", "nvcc12-whole", "lock-tools")


def is_built(name):
    return (ROOT / f"{name}.done").exists()


def build(names, parts=PARTS):
    for name in names:
        if not is_built(name):
            print(f"building {ROOT / name}", flush=True)
            shutil.rmtree(ROOT / name, ignore_errors=True)
            parts[name](ROOT / name)
            (ROOT / f"{name}.done").touch()


def build_side_by_side(lanes, parts=PARTS):
    ROOT.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda lane: build(lane, parts), lanes))


def main():
    *side_by_side, last = LANES
    build_side_by_side(side_by_side)
    build([*last, *(ONLY_FOR_THOROUGH_TESTS if "--all" in sys.argv else ())])


if __name__ == "__main__":
    main()

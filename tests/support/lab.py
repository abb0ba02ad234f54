"""A throwaway view of a real stack. Changes go to overlays in private namespaces, never to the stack itself."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jobs
import stacks

DATA = Path(__file__).parents[1] / "data"
DSDOCTOR = str(Path(sys.executable).with_name("dsdoctor"))
UNSHARE = [
    "unshare",
    *([] if os.geteuid() == 0 else ["-r"]),
    "--mount",
    "--uts",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
]
SOURCED = ["sh", "-c", '[ ! -e dsdoctor.env ] || . ./dsdoctor.env; exec "$@"', "-"]
LOAD_OP = """
import sys, deepspeed
from deepspeed.ops.op_builder.all_ops import ALL_OPS
from deepspeed.accelerator import get_accelerator
name = {"cpu_adam": "CPUAdam", "fused_adam": "FusedAdam", "async_io": "AsyncIO"}.get(sys.argv[1])
(get_accelerator().create_op_builder(name + "Builder") if name else ALL_OPS[sys.argv[1]]).load(verbose=True)
"""
STEP = """
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
weights = torch.nn.Parameter(torch.ones(4099))
weights.grad = torch.ones(4099)
DeepSpeedCPUAdam([weights]).step()
"""


def snapshot(folder):
    """Every name under it, with each file's mode and content."""
    paths = sorted(folder.rglob("*"))
    return {
        str(path.relative_to(folder)): path.is_dir() or (path.stat().st_mode, hash(path.read_bytes())) for path in paths
    }


class Result:
    """A run of dsdoctor with `--format json`."""

    def __init__(self, done):
        assert "Traceback" not in done.stderr, done.stderr
        self.status, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr
        self.report = json.loads(done.stdout or "null") or {"findings": [], "verdict": done.stderr}
        self.findings = self.report["findings"]

    def __repr__(self):
        problems = [
            f"{each['status']} {each['id']}: {each['summary']}" for each in self.with_status("fail", "unknown", "warn")
        ]
        return "\n".join([self.report["verdict"], *problems])

    def with_status(self, *statuses):
        return [each for each in self.findings if each["status"] in statuses]

    def ids(self, status):
        return [each["id"] for each in self.with_status(status)]

    def op(self, name):
        return next(op for op in self.report["ops"] if op["name"] == name)

    def assert_ready(self):
        assert (self.status, self.report["verdict"]) == (0, "ready"), repr(self)

    def assert_blocked_by(self, cause, *mentions):
        """The cause is the one failure, comes first, names the deciding values and has a fix."""
        assert (self.status, self.ids("fail")) == (1, [cause]), repr(self)
        assert "dsdoctor.plugin-broken" not in self.ids("warn") + self.ids("unknown"), repr(self)
        first = self.findings[0]
        assert all(str(text) in first["summary"] for text in mentions), first["summary"]
        assert first["id"] == cause and first["fixes"][0]["commands"]


class Lab:
    LOOPBACK_UP = "ip link set lo up"

    def __init__(self, stack, folder):
        self.folder, self.prefix, self.site = folder, stacks.ROOT / stack, stacks.site_packages(stack)
        self.stack, self.stack_python = stack, self.prefix / "bin" / "python"
        self.python = str(self.stack_python)
        self.workdir, self.cache, self.home, self.tmp = (folder / name for name in ("work", "ext", "home", "tmp"))
        for each in (self.workdir, self.home, self.tmp):
            each.mkdir()
        self.env = {
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "TORCH_EXTENSIONS_DIR": str(self.cache),
            "PYTHONDONTWRITEBYTECODE": "1",
            "LC_ALL": "C.UTF-8",
        }
        if stack in stacks.TOOLKITS:
            self.env.update(DS_ACCELERATOR="cuda", TORCH_CUDA_ARCH_LIST="9.0", CUDA_HOME=str(stacks.TOOLKITS[stack]))
        if stack in ("hf", "older"):  # They borrow its programs too.
            self.env["PATH"] = self.env["PATH"].replace(":", f":{stacks.ROOT}/cpu/bin:", 1)
        if os.path.exists("/dev/nvidiactl"):  # These tests describe a machine without GPUs.
            self.env["CUDA_VISIBLE_DEVICES"] = ""
            if stack in ("cpu", "hf", "older"):
                self.env["DS_ACCELERATOR"] = "cpu"
        self.setup = ["mount -t tmpfs tmpfs /dev/shm"]
        self.unprivileged = False
        self.wrapper = []  # Starts every command, inside the namespaces.
        self._overlays = set()

    def mount(self, *arguments):
        self.setup.append(shlex.join(["mount", *map(str, arguments)]))

    def make_writable(self, folder):
        if folder not in self._overlays:
            layers = self.folder / f"overlay{len(self._overlays)}"
            self._overlays.add(folder)
            for name in ("upper", "work"):
                (layers / name).mkdir(parents=True)
            options = f"lowerdir={folder},upperdir={layers}/upper,workdir={layers}/work,userxattr"
            self.mount("-t", "overlay", "overlay", "-o", options, folder)

    def remove(self, *paths):
        for path in map(Path, paths):
            self.make_writable(self.prefix if self.prefix in path.parents else path.parent)
            self.must(["rm", "-r", path])

    def append(self, path, text):
        self.make_writable(self.prefix)
        self.must(["sh", "-c", 'printf "\\n%s\\n" "$1" >> "$0"', path, text])

    def pip(self, action, *arguments):
        self.make_writable(self.prefix)
        offline = ["--no-index", "-f", stacks.ROOT / "wheels"] if action == "install" else ["--yes"]
        self.must([self.python, "-m", "pip", "--isolated", action, *offline, *arguments])

    def script(self, name, body):
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def write(self, name, content):
        path = self.workdir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def put_first_on_path(self, folder):
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def python_include(self):
        return self.must([self.python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"]).strip()

    def use_libaio(self):
        prefix = stacks.ROOT / "libaio"
        self.env.update(CPATH=f"{prefix}/include", LIBRARY_PATH=f"{prefix}/lib", LD_LIBRARY_PATH=f"{prefix}/lib")

    def warm_cache(self):
        shutil.copytree(stacks.ROOT / "warm-cache", self.cache)

    def run(self, command, timeout=400, network=False):
        isolated = self._isolated(command, network)
        return subprocess.run(isolated, capture_output=True, text=True, timeout=timeout, start_new_session=True)

    def _isolated(self, command, network=False):
        setup = self.setup if network else [*self.setup, self.LOOPBACK_UP]
        # A nested user namespace drops root's right to ignore permissions.
        drop = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if self.unprivileged else []
        env = ["env", "-i", *(f"{name}={value}" for name, value in self.env.items())]
        inner = shlex.join([*drop, *env, *self.wrapper, *map(str, command)])
        script = "\n".join(
            ["set -e", "PATH=$PATH:/usr/sbin:/sbin", *setup, f"cd {shlex.quote(str(self.workdir))}", inner]
        )
        return [*UNSHARE, *([] if network else ["--net"]), "sh", "-c", script]

    def must(self, command, **options):
        done = self.run(command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def job(self, op="cpu_adam"):
        """The command of the real job: load an op, "step" the optimizer, or "train" on two ranks."""
        if op == "train":
            return [self.python, "-m", "deepspeed.launcher.runner", "--num_gpus", "2", DATA / "train.py"]
        return [self.python, "-c", STEP] if op == "step" else [self.python, "-c", LOAD_OP, op]

    def assert_job_works(self, op="cpu_adam"):
        self.must(self.job(op))

    def assert_job_fails(self, op="cpu_adam", saying=""):
        """On a copy of the JIT cache, so that what the job leaves there does not help or hinder dsdoctor."""
        kept = self.folder / "ext-before-the-job"
        existed = self.cache.exists()
        if existed:
            subprocess.run(["cp", "-a", self.cache, kept], check=True)
        command, output = self._isolated(["timeout", "400", "env", "MAX_JOBS=2", *self.job(op)]), ""
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
        ) as job:
            for line in job.stdout:
                output += line
                if saying and saying in output.partition("FAILED: ")[2]:
                    job.kill()  # Ninja would wait for its other compilers before it says that the build has failed.
        assert job.returncode not in (0, 124) and saying in output, output[-3000:]
        subprocess.run(["rm", "-rf", self.cache], check=True)
        if existed:
            kept.rename(self.cache)

    def assert_job_hangs(self, op="cpu_adam", seconds=15):
        """Where it is then, by its own traceback."""
        python, _, code, *rest = self.job(op)
        code = f"import faulthandler, deepspeed; faulthandler.dump_traceback_later({seconds / 3}, exit=True)\n{code}"
        assert "file_baton.py" in self.run([python, "-c", code, *rest]).stderr

    def check(self, *arguments, timeout=400):
        return Result(self.run([DSDOCTOR, "check", "--python", self.python, "--format", "json", *arguments], timeout))

    def with_job(self, warm=True):
        """The files of `jobs.TRAIN`."""
        self.write("train.py", jobs.source("train_with_arguments.py"))
        self.write("ds.json", jobs.CONFIG)
        if warm:
            self.warm_cache()
        return self

    def assert_command_fails(self, command, saying):
        done = self.run(shlex.split(command), timeout=200)
        assert done.returncode and saying in done.stdout + done.stderr, (done.stdout + done.stderr)[-3000:]

    def check_job(self, command):
        """With the interpreter behind the command."""
        return Result(self.run([DSDOCTOR, "check", "--format", "json", "--", *shlex.split(command)]))

    def smoke(self, *arguments):
        return Result(self.run([DSDOCTOR, "smoke", "--python", self.python, "--format", "json", *arguments]))

    def build_ops(self, *arguments, timeout=400):
        command = [DSDOCTOR, "build-ops", "--python", self.python, "--format", "json", *arguments]
        return Result(self.run(command, timeout))

    def fix(self, *arguments, network=False):
        self.use_index(network)
        command = [DSDOCTOR, "fix", "--python", self.python, "--format", "json", *arguments]
        return Result(self.run(command, timeout=900, network=network))

    def undo(self):
        return self.run([DSDOCTOR, "fix", "--undo", "--python", self.python])

    def use_index(self, network):
        """The one that this machine's pip has, or else the wheels that came with the stacks."""
        lent = ("PIP_", "SSL_", "REQUESTS_", "CURL_", "CONDA_SSL", "MAMBA_")
        self.env.update({name: value for name, value in os.environ.items() if network and name.startswith(lent)})
        if not network:
            self.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(stacks.ROOT / "wheels"))

    def use_own_deepspeed(self, name="venv"):
        self.prefix = self.folder / name
        self.python = str(stacks.venv_with_own_deepspeed(self.stack, self.prefix))
        self.site = stacks.site_packages(self.prefix)
        self._overlays.add(self.prefix)  # It is ours to change, and needs none.

    def apply(self, fix, network=False):
        """Paste a fix into a shell, and keep the variables that it leaves."""
        self.make_writable(self.prefix)
        self.use_index(network)
        define = f'dsdoctor() {{ {shlex.quote(DSDOCTOR)} "$@"; }}\n'
        output = self.must(
            ["bash", "-ec", define + "{\n" + "\n".join(fix["commands"]) + "\n} >&2; env -0"], network=network
        )
        self.env = dict(entry.split("=", 1) for entry in output.split("\0") if entry)

    def assert_first_fix_works(self, result, *arguments, network=False):
        self.apply(result.findings[0]["fixes"][0], network)
        self.check(*arguments).assert_ready()

"""What a log shows about the machine that wrote it. This module never looks at the local machine."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from dsdoctor.facts.details import Details
from dsdoctor.facts.hardware import Place
from dsdoctor.facts.software import EnvironmentKind
from dsdoctor.logs.lines import Line
from dsdoctor.logs.matching import Redact
from dsdoctor.situation import Situation

_VERSION = r"\d+(?:\.\d+)+(?:\+\w+)?"
# The most reliable patterns come first. Each begins with fixed text, which keeps the search fast.
_VALUES = tuple(
    map(
        re.compile,
        (
            r"cmd = (?P<python>/\S*python[\d.]*) -u",
            r"of binary: (?P<python>/\S*python[\d.]*)",
            r"\['(?P<python>/[^']*python[\d.]*)', ",
            r'File "(?P<site_packages>(?P<prefix>/(?!tmp/pip-)[^"\n]*?)/lib(?:64)?/python(?P<python_version>3\.\d+)/(?:site|dist)-packages)/',
            r"/python(?P<python_version>3\.\d+)[/\s]",
            r"torch_extensions/py(?P<major>3)(?P<minor>\d+)_cu(?P<cuda_major>1\d)(?P<cuda_minor>\d)",
            rf"DeepSpeed info: version=(?P<deepspeed>{_VERSION})",
            rf"deepspeed info \.+ (?P<deepspeed>{_VERSION})",
            rf"deepspeed-(?P<deepspeed>{_VERSION})\.tar",
            rf"torch version \.+ (?P<torch>{_VERSION})",
            rf"Runtime torch version=(?P<torch>{_VERSION})",
            rf"torch cuda version \.+ (?P<torch_cuda>{_VERSION})",
            rf"nvcc version \.+ (?P<nvcc>{_VERSION})",
            rf"Installed CUDA version (?P<nvcc>{_VERSION}) does not match the version torch was compiled with (?P<torch_cuda>{_VERSION})",
            r"ds_accelerator to (?P<accelerator>[a-z]+)",
            r"Building extension module (?P<op>\w+)",
            r"Error building extension '(?P<op>\w+)'",
            r"deepspeed/ops/\w+/(?P<op>(?:cpu|fused)_\w+)\.py",
            r"--deepspeed(?:_config)?(?:', '| '?|=)(?P<file>[^\s',]+\.json)",
            r"/(?P<home>(?:home|users|Users)/[\w.-]+|root)/\.(?:cache|local|triton)/",
            r"(?P<launcher>deepspeed)\.launcher\.launch",
            r"torch/distributed/(?P<launcher>launch)\.py",
            r"/bin/(?P<launcher>accelerate|torchrun|deepspeed)\"",
            r"torch[./]distributed[./](?P<launcher>run)\b",
        ),
    )
)
_SIGNS = {
    "slurm": ("slurmstepd", "srun: "),
    "kubernetes": ("OOMKilled", "kubectl ", "pod/"),
    "apptainer": ("apptainer", "singularity"),
    "wsl": ("/usr/lib/wsl", "/mnt/c/"),
    "apt-get": ("package with apt", "x86_64-linux-gnu", "dist-packages"),
    "dnf": ("package with yum", "redhat-linux"),
    "aarch64": ("aarch64",),
}
# If torch does not announce its lock, these are a job's last messages before it loads an op.
_START_UP = re.compile(r"Setting (ds_)?accelerator to|No CUDA runtime is found")
_LAUNCHERS = {"launch": "torch.distributed.launch", "run": "torchrun"}
FOLDER_PLACEHOLDER = "/path/to/tools"
# The values of a symptom that `situation_in` reads, besides the fields of `Details`.
VALUES_FROM_SYMPTOMS = frozenset({"op", "pydantic", "driver", "nvcc", "torch_cuda"})


def clues_in(lines: Sequence[Line], redact: Redact, earlier: Mapping[str, str]) -> dict[str, str]:
    """The clues from `earlier` logs are kept, and are not searched for again."""
    text, clues = "\n".join(line.text[:2000] for line in lines), dict(earlier)
    clues |= {name: "yes" for name, signs in _SIGNS.items() if any(sign in text for sign in signs)}
    if lines and _START_UP.search(lines[-1].text):
        clues["ends_at_start_up"] = "yes"
    for pattern in _VALUES:
        if pattern.groupindex.keys() - clues.keys() and (found := pattern.search(text)):
            clues = {name: redact(value) for name, value in found.groupdict().items()} | clues
    return clues


def situation_in(clues: Mapping[str, str], values: Mapping[str, str]) -> Situation:
    """A symptom's own values come before the clues of the whole log."""
    known = {**clues, **values}
    prefix = known.get("prefix", "")
    versions: dict[str, str] = {name: known[name] for name in ("torch", "deepspeed", "pydantic") if name in known}
    if "python_version" in known:
        versions["python"] = known["python_version"]
    cache_cuda = f"{known['cuda_major']}.{known['cuda_minor']}" if "cuda_major" in known else ""
    driver = int(known.get("driver", "0")[:6])
    launcher = known.get("launcher", "")
    file = {"file": clues["file"]} if "file" in clues else {}
    is_own_prefix = prefix and not prefix.endswith((".local", "/usr", "/usr/local"))
    values = {**file, **values, "launcher": _LAUNCHERS.get(launcher, launcher)}
    return Situation(
        details=Details.from_text(values),
        values=values,
        ops=(known["op"],) if "op" in known else (),
        is_from_log=True,
        python=known.get("python") or (f"{prefix}/bin/python" if is_own_prefix else "python"),
        python_kind=EnvironmentKind.CONDA if re.search("conda|mamba|forge", prefix) else EnvironmentKind.VENV,
        prefix=prefix,
        site_packages=known.get("site_packages", ""),
        versions=versions,
        torch_cuda=known.get("torch_cuda", cache_cuda),
        accelerator=known.get("accelerator", ""),
        nvcc=known.get("nvcc", ""),
        driver_cuda=f"{driver // 1000}.{driver % 1000 // 10}" if driver else "",
        gpus=(int(values["architecture"][:3]),) if "architecture" in values else (),
        arch="aarch64" if "aarch64" in known else "x86_64",
        places=tuple(place for place in Place if place.value in known),
        package_manager=next((name for name in ("dnf", "apt-get") if name in known), ""),
        conda="conda" if re.search("conda|forge", prefix) else "",
        data_dir=f"/{clues['home']}/.local/share/dsdoctor" if "home" in clues else FOLDER_PLACEHOLDER,
    )

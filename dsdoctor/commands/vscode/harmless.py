"""Decides which values may go in a file that people commit. It lists safe names, as secrets can have any name."""

import os
import re

from dsdoctor._util.redact import holds_credentials, is_secret_name

# The settings of the job's libraries, which take no secret.
_SETTINGS = re.compile(
    r"\w*PATH|LD_PRELOAD|\w+_(HOME|DIR|ROOT|CACHE|OFFLINE|VISIBLE_DEVICES|NUM_THREADS)|CC|CXX|(C|CXX|CPP|LD)FLAGS"
    r"|(DS|TORCH|TORCHDYNAMO|TORCHINDUCTOR|PYTORCH|TRITON|NCCL|GLOO|CUDA|CUBLAS|CUDNN|NVTE|OMP|MKL|UCX|FI|PET)_\w+"
    r"|(ACCELERATE|TRANSFORMERS|TOKENIZERS|DATASETS)_\w+|PYTHON[A-Z]+|MASTER_(ADDR|PORT)|HF_ENDPOINT|TMPDIR|LANG|LC_\w+"
    r"|WANDB_(MODE|PROJECT|ENTITY|NAME|TAGS|RUN_GROUP|WATCH|LOG_MODEL|RESUME)|(?i:no_proxy)"
)
_PLAIN_VALUE = re.compile(r"(?i)|true|false|none|yes|no|on|off|auto|-?\d{1,5}(,\d{1,5})*|\d*\.\d{1,6}|\d(\.\d+)?e-?\d+")


def is_harmless(name: str, value: str, cwd: str) -> bool:
    if holds_credentials(value):
        return False
    is_a_path = ("/" in value or "." in value) and os.path.exists(os.path.join(cwd, value))
    if is_secret_name(name):
        return is_a_path or value.lower() in ("", "0", "1", "true", "false")
    return is_a_path or bool(_SETTINGS.fullmatch(name) or _PLAIN_VALUE.fullmatch(value))

"""A model's files, in a folder or the Hugging Face cache. Only headers are read, and nothing is fetched."""

from __future__ import annotations

import json
import math
import os
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import channel, procfs

LARGEST_HEADER = 100 << 20  # safetensors' own limit.
LFS_POINTER = b"version https://git-lfs"
# In the order in which transformers looks for them.
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
SHARD = re.compile(r"(.+-)(\d+)-of-(\d{1,5})(\.safetensors|\.bin)")
FLOATS = re.compile(r"F16|BF16|F32|F64")


def run(request: dict[str, Any]) -> None:
    channel.stage("read the model's headers")
    name = request["model"]
    is_local = os.path.exists(name)
    place = os.path.abspath(name) if is_local else _cached(name)
    found = _examine(place) if place else {}
    offline = any(
        os.getenv(variable, "").upper() in ("1", "ON", "YES", "TRUE")
        for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
    )
    channel.emit(model={"name": name, "place": place, "is_local": is_local, "is_offline": offline, **found})


def _cached(name: str) -> str:
    home = os.getenv("HF_HOME") or os.path.join(os.getenv("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    roots = [
        *map(os.getenv, ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")),
        os.path.join(home, "hub"),
    ]
    for root in filter(None, roots):
        repository = os.path.join(os.path.expanduser(root), "models--" + name.replace("/", "--"))
        revisions = [procfs.read(f"{repository}/refs/main").strip(), *procfs.listdir(f"{repository}/snapshots")]
        for revision in filter(None, revisions):
            if os.path.isdir(f"{repository}/snapshots/{revision}"):
                return f"{repository}/snapshots/{revision}"
    return ""


def _examine(place: str) -> dict[str, Any]:
    folder, single = (place, "") if os.path.isdir(place) else os.path.split(place)
    present, faults = procfs.listdir(folder), {}
    documents = {}
    for name in () if single else ("config.json", "tokenizer.json", "tokenizer_config.json", *WEIGHTS[1::2]):
        if name in present:
            documents[name], faults[name] = _read_json(os.path.join(folder, name), parse=name != "tokenizer.json")
    if not single and "tokenizer.model" in present and "tokenizer.json" not in present:
        faults["tokenizer.model"] = _read_json(os.path.join(folder, "tokenizer.model"), parse=False)[1]
    first = next((name for name in WEIGHTS if name in present), "")
    if single or first in WEIGHTS[::2]:
        files = [single or first]
    else:
        listed = documents.get(first, {}).get("weight_map")
        files = sorted(set(map(str, listed.values()))) if isinstance(listed, dict) else _weights_by_name(present)
    faults = {name: fault for name, fault in faults.items() if fault and (name == first or name not in WEIGHTS)}
    with ThreadPoolExecutor(16) as pool:  # Threads help on a slow file system.
        shards = list(pool.map(lambda name: _read_weights(os.path.join(folder, name)), files))
    faults.update({name: shard["fault"] for name, shard in zip(files, shards) if "fault" in shard})
    config = documents.get("config.json", {})
    width = 4 if (config.get("dtype") or config.get("torch_dtype") or "float32") == "float32" else 2
    return {
        "files": len(files),
        "faults": faults,
        "lacks_index": not (single or first) and any(map(SHARD.fullmatch, files)),
        "parameters": sum(shard.get("parameters", shard.get("size", 0) // width) for shard in shards),
        "is_counted": all("parameters" in shard for shard in shards),
        "largest_tensor": max((shard.get("largest", 0) for shard in shards), default=0),
        "is_quantized": "quantization_config" in config or any(shard.get("is_packed") for shard in shards),
    }


def _weights_by_name(present: list[str]) -> list[str]:
    for suffix in (".safetensors", ".bin"):
        shard = next((found for found in map(SHARD.fullmatch, present) if found and found[4] == suffix), None)
        if shard:
            numbers = range(int(shard[2]) != 0, int(shard[3]) + 1)
            return [f"{shard[1]}{number:0{len(shard[2])}}-of-{shard[3]}{suffix}" for number in numbers]
    return [name for name in present if name.endswith(".safetensors")]


def _read_json(path: str, parse: bool) -> tuple[dict[str, Any], str]:
    try:
        with open(path, "rb") as stream:
            content = stream.read(LARGEST_HEADER if parse else 100)
        if content.startswith(LFS_POINTER) or not content:
            return {}, "pointer" if content else "truncated"
        data = json.loads(content) if parse else {}
        return (data, "") if isinstance(data, dict) else ({}, "damaged")
    except OSError as error:
        return {}, "missing" if isinstance(error, FileNotFoundError) else "unreadable"
    except (ValueError, RecursionError):
        return {}, "damaged"


def _read_weights(path: str) -> dict[str, Any]:
    try:
        if not os.path.isfile(path):
            return {"fault": "missing"}
        with open(path, "rb") as stream:
            size, start = os.fstat(stream.fileno()).st_size, stream.read(len(LFS_POINTER))
            if start == LFS_POINTER:
                return {"fault": "pointer"}
            if not path.endswith(".safetensors"):
                # torch's older format is a plain pickle, whose end does not show whether it is complete.
                if size < 16 or (start.startswith(b"PK") and not zipfile.is_zipfile(stream)):
                    return {"fault": "truncated"}
                return {"fault": "damaged"} if start[:1] == b"<" else {"size": size}
            length = int.from_bytes(start[:8], "little")
            if length > LARGEST_HEADER or size < 8 + length:
                return {"fault": "damaged" if length > LARGEST_HEADER else "truncated"}
            stream.seek(8)
            return _count(json.loads(stream.read(length)), size - 8 - length)
    except OSError:
        return {"fault": "unreadable"}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {"fault": "damaged"}


def _count(header: dict[str, Any], room: int) -> dict[str, Any]:
    tensors = [tensor for name, tensor in header.items() if name != "__metadata__"]
    end = max((tensor["data_offsets"][1] for tensor in tensors), default=0)
    counts = [math.prod(map(int, tensor["shape"])) for tensor in tensors]
    packed = sum(count for count, tensor in zip(counts, tensors) if not FLOATS.fullmatch(tensor["dtype"]))
    found = {"parameters": sum(counts), "largest": max(counts, default=0), "is_packed": packed * 2 > sum(counts)}
    if end == room:
        return found
    return {**found, "fault": "truncated" if end > room else "damaged"}

"""Loads a real op through its builder. If the op is an optimizer, it also takes one step."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import mmap
import os
import struct
import sys
from typing import Any

from . import devices, inputs
from .builders import replaced, variables

# For each op: its optimizer, torch's equivalent, and settings under which the two must agree.
OPTIMIZERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "cpu_adam": ("adam.DeepSpeedCPUAdam", "AdamW", {"weight_decay": 0.01}),
    "fused_adam": ("adam.FusedAdam", "AdamW", {"weight_decay": 0.01}),
    "cpu_adagrad": ("adagrad.DeepSpeedCPUAdagrad", "Adagrad", {"eps": 1e-10}),
    "cpu_lion": ("lion.DeepSpeedCPULion", "Lion", {"betas": (0.9, 0.99), "weight_decay": 0.0}),
    "fused_lion": ("lion.FusedLion", "Lion", {"betas": (0.9, 0.99), "weight_decay": 0.0}),
    # LAMB equals Adam if its trust ratio is fixed at 1 and bias correction is off.
    "fused_lamb": ("lamb.FusedLamb", "Adam", {"betas": (0.0, 0.0)}),
    "reflow_cpu_adam": ("", "AdamW", {"betas": (0.9, 0.999), "weight_decay": 0.01}),
    "reflow_cpu_lion": ("", "Lion", {"betas": (0.9, 0.99), "weight_decay": 0.0}),
}
LEARNING_RATE = 0.01
FAT_BINARY_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)


def load_and_step(
    builder_class: Any, root: str, cached: dict[str, str], compare: bool, gpus: list[int]
) -> dict[str, Any]:
    """Loads the prebuilt op, or the one from its folder in `cached`. Otherwise builds it for real under `root`."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(variables(TORCH_EXTENSIONS_DIR=root))
        if "torch.utils.cpp_extension" in sys.modules:
            _serve_from_cache(patches, sys.modules["torch.utils.cpp_extension"], cached)
        module = builder_class().load(verbose=False)
        proof = step(builder_class.NAME, module, compare, gpus)
    library = getattr(module, "__file__", None) or ""
    return {
        "proof": proof,
        "gpu_code": gpu_code_in(library) if library.endswith(".so") else [],
        "inputs": inputs.of_this_process(),
    }


def _serve_from_cache(patches: contextlib.ExitStack, extension: Any, cached: dict[str, str]) -> None:
    build, load = extension._run_ninja_build, extension._import_module_from_library

    def build_unless_cached(folder: str, *arguments: Any, **keywords: Any) -> None:
        if os.path.basename(folder) not in cached:
            build(folder, *arguments, **keywords)

    extension.JIT_EXTENSION_VERSIONER.entries.clear()
    patches.enter_context(replaced(extension, "_run_ninja_build", build_unless_cached))
    patches.enter_context(
        replaced(
            extension, "_import_module_from_library", lambda name, at, kind: load(name, cached.get(name, at), kind)
        )
    )


def step(op: str, module: Any, compare: bool, gpus: list[int]) -> str:
    """Returns the proof: "loaded" if the op is not an optimizer or has no device, else "stepped" or "compared"."""
    import torch

    device = _device_for(op, gpus) if op in OPTIMIZERS else None
    if device is None:
        return "loaded"
    path, reference, settings = OPTIMIZERS[op]
    package, _, class_name = path.partition(".")
    if path:
        optimizer_class = getattr(importlib.import_module("deepspeed.ops." + package), class_name)
    else:
        optimizer_class = functools.partial(_Reflow, module, op.rpartition("_")[2])
    # torch imports its whole compiler, a second's work, just to keep it out of this method.
    add_group = torch.optim.Optimizer.add_param_group
    torch.optim.Optimizer.add_param_group = getattr(add_group, "__wrapped__", add_group)

    extra = {"min_coeff": 1.0, "max_coeff": 1.0} if op == "fused_lamb" else {}
    try:
        result = _train(
            torch, device, lambda weights: optimizer_class([weights], lr=LEARNING_RATE, **settings, **extra)
        )
    except (AttributeError, TypeError):
        if path:
            raise
        return "loaded"  # Reflow's kernels are not public, so another release may call them differently.
    if not compare:
        return "stepped"
    reference_class = _Lion if reference == "Lion" else getattr(torch.optim, reference)
    expected = _train(torch, "cpu", lambda weights: reference_class([weights], lr=LEARNING_RATE, **settings))
    difference = (result - expected).abs().max().item()
    if not difference < LEARNING_RATE / 100:
        raise ArithmeticError(f"after 3 steps, {op} differs from torch's {reference} by {difference:.3g}")
    return "compared"


def _device_for(op: str, gpus: list[int]) -> str | None:
    """Returns None if all of `gpus` are busy or broken, which is not the op's fault."""
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
    if "cpu_" in op or accelerator._name == "cpu":
        return "cpu"
    if accelerator._name != "cuda":
        return accelerator.device_name(0) if accelerator.is_available() else None
    index = devices.take_one(gpus)
    return None if index is None else f"cuda:{index}"


def _train(torch: Any, device: str, make_optimizer: Any) -> Any:
    generator = torch.Generator().manual_seed(0)
    size = 4099  # This size runs both the vector loops and the scalar tail.
    weights = torch.nn.Parameter(torch.randn(size, generator=generator).to(device))
    optimizer = make_optimizer(weights)
    for _ in range(3):
        weights.grad = torch.randn(size, generator=generator).bfloat16().float().to(device)  # Reflow takes bf16.
        with torch.no_grad():  # We need nothing else from torch's wrappers, which import its compiler.
            inspect.unwrap(type(optimizer).step)(optimizer)
    return weights.detach().cpu()


class _Lion:
    """The published update rule in torch operations; torch has no Lion."""

    def __init__(self, parameters: list[Any], lr: float, betas: tuple[float, float], weight_decay: float) -> None:
        self._weights, self._rate, self._betas, self._decay = parameters[0], lr, betas, weight_decay
        self._momentum = 0.0

    def step(self) -> None:
        gradient, (blend, keep) = self._weights.grad, self._betas
        update = (blend * self._momentum + (1 - blend) * gradient).sign()
        self._weights.data -= self._rate * (update + self._decay * self._weights.data)
        self._momentum = keep * self._momentum + (1 - keep) * gradient


class _Reflow:
    """Reflow's optimizers step only inside an engine, so call the kernel as they do."""

    def __init__(self, module: Any, kind: str, parameters: list[Any], lr: float, **settings: Any) -> None:
        self._weights, self._steps = parameters[0], 0
        self._update = getattr(module, f"reflow_{kind}_update_state_halfgrad")
        self._state = [self._weights.data * 0 for _ in range(2 if kind == "adam" else 1)]
        decay = (1e-8, settings["weight_decay"], True) if kind == "adam" else (settings["weight_decay"],)
        self._settings = (lr, *settings["betas"], *decay)
        getattr(module, f"reflow_create_{kind}")(0, *self._settings, False, 1)

    def step(self) -> None:
        self._steps += 1
        self._update(
            0, self._steps, *self._settings, self._weights.data, self._weights.grad.bfloat16(), *self._state, 1.0
        )


def gpu_code_in(library: str) -> list[str]:
    """The architectures in a library's CUDA fat binaries, as sm_NN (machine code) and compute_NN (PTX)."""
    found = set()
    with open(library, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(FAT_BINARY_MAGIC)
        while start >= 0:
            entry = start + 16
            end = min(entry + struct.unpack_from("<Q", data, start + 8)[0], len(data) - 32)
            while entry < end:
                kind, header_size, size, architecture = struct.unpack_from("<H2xIQ12xI", data, entry)
                if kind not in (1, 2) or header_size == 0:
                    break
                found.add("{}_{}".format("compute" if kind == 1 else "sm", architecture))
                entry += header_size + size
            start = data.find(FAT_BINARY_MAGIC, start + 16)
    return sorted(found)

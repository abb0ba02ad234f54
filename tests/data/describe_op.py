"""Prints, as JSON, all that can be compared between two builds of an op: `python describe_op.py NAME`."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from importlib import import_module

import torch
from deepspeed.accelerator import get_accelerator

NAME = sys.argv[1]
BUILDERS = {
    "async_io": "AsyncIO", "cpu_adagrad": "CPUAdagrad", "cpu_adam": "CPUAdam", "cpu_lion": "CPULion",
    "deepspeed_shm_comm": "ShareMemComm", "fused_adam": "FusedAdam", "pin_memory": "PinMemory",
    "reflow_cpu_adam": "ReflowCPUAdam", "reflow_cpu_lion": "ReflowCPULion",
}  # fmt: skip
OPTIMIZERS = {
    "cpu_adagrad": "adagrad.DeepSpeedCPUAdagrad",
    "cpu_adam": "adam.DeepSpeedCPUAdam",
    "cpu_lion": "lion.DeepSpeedCPULion",
    "fused_adam": "adam.FusedAdam",
}
SIZE = 100_003


def digest(tensor):
    return hashlib.sha256(tensor.detach().float().numpy().tobytes()).hexdigest()


def signatures(module):
    owners = [module, *(member for member in vars(module).values() if isinstance(member, type))]
    texts = [member.__doc__ or "" for owner in owners for member in vars(owner).values() if callable(member)]
    return sorted(re.sub(rf"[\w.]*\b{NAME}(_op)?\.", "", text) for text in texts)


def optimizer(module):
    package, _, name = OPTIMIZERS[NAME].partition(".")
    is_old = torch.__version__ < "2"  # Its kernels take no half precision on the CPU.
    for dtype in (torch.float32,) if is_old else (torch.float32, torch.bfloat16, torch.float16):
        weights = torch.nn.Parameter(torch.randn(SIZE).to(dtype))
        stepper = getattr(import_module(f"deepspeed.ops.{package}"), name)([weights], lr=0.01, weight_decay=0.01)
        for _ in range(10):
            weights.grad = torch.randn(SIZE).to(dtype)
            stepper.step()
        yield digest(weights)


def reflow(module):
    kind = NAME.rpartition("_")[2]
    settings = (0.01, 0.9, 0.99, *((1e-8, 0.01, True) if kind == "adam" else (0.01,)))
    getattr(module, f"reflow_create_{kind}")(0, *settings, False, 1)
    weights, state = torch.randn(SIZE), [torch.zeros(SIZE) for _ in range(2 if kind == "adam" else 1)]
    for step in range(1, 11):
        arguments = (0, step, *settings, weights, torch.randn(SIZE).bfloat16(), *state)
        half = torch.zeros(SIZE, dtype=torch.bfloat16)
        getattr(module, f"reflow_{kind}_update_params_halfgrad")(*arguments, half, 1.0)
        getattr(module, f"reflow_{kind}_update_state_halfgrad")(*arguments, 1.0)
        yield digest(half), digest(weights)


def async_io(module):
    handle = module.aio_handle(1 << 16, 8, False, True, 1)
    # In bytes, because DeepSpeed 0.9.2 gets the length of any other type wrong.
    written, read = (handle.new_cpu_locked_tensor(1 << 20, torch.zeros(1, dtype=torch.uint8)) for _ in range(2))
    written.random_()
    assert handle.sync_pwrite(written, "swap") == handle.sync_pread(read, "swap") == 1 and written.equal(read)
    yield digest(read)


def pin_memory(module):
    handle = module.pin_handle()
    tensor = handle.new_cpu_locked_tensor(4096, torch.zeros(1, dtype=torch.bfloat16))
    yield str(tensor.dtype), tensor.shape, handle.is_pinned(tensor), handle.is_pinned(torch.zeros(1))
    yield handle.free_cpu_locked_tensor(tensor)


def deepspeed_shm_comm(module):
    os.environ.update(LOCAL_SIZE="2", MASTER_ADDR="localhost", MASTER_PORT="1")
    rank = 0 if os.fork() else 1
    torch.manual_seed(rank)
    module.initialize(2, rank)
    has_half_kernels = module.vector_kernel_level() == 2
    for dtype in (torch.float32, torch.bfloat16) if has_half_kernels else (torch.float32,):
        yield digest(torch.ops.deepspeed.inference_all_reduce(torch.randn(4096).to(dtype)))
    if rank:
        os._exit(0)


def device_code(module):
    """The .text sections of the machine code for sm_90. The rest of a cubin holds paths and their hashes."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["objcopy", "-O", "binary", "-j", ".nv_fatbin", module.__file__, f"{folder}/fat"], check=True)
        with open(f"{folder}/fat", "rb") as stream:
            fat = stream.read()
        with open(f"{folder}/cubin", "wb") as stream:
            stream.write(fat[fat.index(b"\x7fELF") :])
        table = subprocess.run(["readelf", "-SW", f"{folder}/cubin"], capture_output=True, text=True).stdout
    cubin = fat[fat.index(b"\x7fELF") :]
    sections = re.findall(r"\.text\.(\S+) +PROGBITS +\w+ (\w+) (\w+)", table)
    assert sections
    for name, start, size in sorted(sections):
        yield name, hashlib.sha256(cubin[int(start, 16) :][: int(size, 16)]).hexdigest()


torch.manual_seed(0)
op = get_accelerator().create_op_builder(BUILDERS[NAME] + "Builder").load()
if NAME == "fused_adam" and get_accelerator()._name == "cuda":
    exercise = device_code
else:
    exercise = optimizer if NAME in OPTIMIZERS else reflow if NAME.startswith("reflow") else globals()[NAME]
described = {"signatures": signatures(op), "results": list(exercise(op))}
with open("description.json", "w") as output:
    json.dump({"library": op.__file__, **described}, output)

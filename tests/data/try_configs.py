"""For each config in a folder: what a real two-rank job does, and what dsdoctor's probe of the config finds.

Each try is a fork, so that torch and DeepSpeed are imported once. Usage: try_configs.py FOLDER PROBES
"""

import contextlib
import importlib
import json
import os
import signal
import sys
import types
from pathlib import Path

import cpuinfo

CPU = cpuinfo.get_cpu_info()
cpuinfo.get_cpu_info = lambda: CPU  # It sleeps for a second, in every optimizer.

import deepspeed  # noqa: E402
import torch  # noqa: E402
import torch._dynamo  # noqa: E402
from deepspeed.ops.op_builder.builder import OpBuilder  # noqa: E402

LOADED = []


def noting_loads(load):
    return lambda builder, *arguments, **options: LOADED.append(builder.name) or load(builder, *arguments, **options)


def train(config, rank, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    OpBuilder.load, step = noting_loads(OpBuilder.load), "initialize"
    try:
        model = torch.nn.Linear(8, 8)
        engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=str(config))[0]
        step = "train"
        for _ in range(2 * int(engine.gradient_accumulation_steps())):
            engine.backward(engine(torch.ones(2, 8, dtype=model.weight.dtype)).float().pow(2).mean())
            engine.step()
    except Exception as error:
        return {"fails_in": step, "error": f"{type(error).__name__}: {error}"[:300]}
    return {"fails_in": None, "ops": sorted(set(LOADED))}


def forked(action, result):
    pid = os.fork()
    if pid == 0:
        with contextlib.suppress(BaseException):
            signal.alarm(60)
            result.write_text(json.dumps(action()))
        os._exit(0)
    return pid


def main(folder, probes):
    sys.modules["probes"] = types.ModuleType("probes")
    sys.modules["probes"].__path__ = [probes]
    examine = importlib.import_module("probes.config").examine
    for name in ("CPUAdamBuilder", "FusedAdamBuilder", "ShareMemCommBuilder"):
        deepspeed.get_accelerator().create_op_builder(name).load()
    for number, config in enumerate(sorted(folder.glob("*.json"))):
        request, children = json.loads(config.with_suffix(".request").read_text()), []
        for rank in range(2) if not config.with_suffix(".rank0").exists() else ():
            children.append(forked(lambda: train(config, rank, 20000 + number), config.with_suffix(f".rank{rank}")))  # noqa: B023
        if request:
            children.append(forked(lambda: examine(request), config.with_suffix(".trial")))  # noqa: B023
        for pid in children:
            os.waitpid(pid, 0)
        for buffer in Path("/dev/shm").glob("deepspeed_allreduce_buffer_*"):
            buffer.unlink()


main(Path(sys.argv[1]), sys.argv[2])

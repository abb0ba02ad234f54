"""One rank of `dsdoctor smoke`, started by the job's own launcher. It names each stage on stdout as it begins."""

from __future__ import annotations

import base64
import faulthandler
import importlib
import json
import math
import os
import shutil
import signal
import sys
import time
import traceback
from typing import Any

MARKER = "@dsdoctor-rank@"
STAGES = ("launch", "import", "connect", "initialize", "train", "all-reduce", "save", "reload", "done")
STEPS, WIDTH = 3, 16
REDUCED_BYTES, REDUCTIONS = {"cpu": 4 << 20}, 5
REDUCED_BYTES_ON_GPUS = 128 << 20


def say(**message: Any) -> None:
    """Uses a single write, so that other ranks' output cannot break the line."""
    identity = {"rank": int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0), "pid": os.getpid()}
    os.write(1, f"\n{MARKER}{json.dumps({**identity, **message})}\n".encode())


def main(settings: dict[str, Any]) -> None:
    address = f"{os.getuid()}_{os.getenv('MASTER_ADDR', '')}_{os.getenv('MASTER_PORT', '')}"
    say(stage="import", address=address)
    if settings["node_folder"]:  # The node's agent removes the buffers that are named after this address.
        with open(os.path.join(settings["node_folder"], f"addresses-{os.uname().nodename}"), "a") as addresses:
            print(address, file=addresses)
    import torch

    deepspeed = importlib.import_module("deepspeed")
    say(stage="connect")
    deepspeed.init_distributed()
    say(stage="initialize", world=torch.distributed.get_world_size(), backend=str(torch.distributed.get_backend()))
    engine = initialize(deepspeed, settings)
    say(stage="train")
    if not math.isfinite(loss := train(engine, STEPS)[-1]):
        raise ArithmeticError(f"the loss is {loss}")
    say(stage="all-reduce")
    bandwidth = all_reduce(engine.device)
    say(stage="save", bandwidth=bandwidth, links=links(engine) if settings["node_folder"] else [])
    engine.save_checkpoint(settings["checkpoints"], client_state={"mark": STEPS})
    say(stage="reload")
    reload(engine, settings["checkpoints"])
    torch.distributed.barrier()
    if engine.local_rank == 0:  # Each node removes its own copy, because dsdoctor cannot.
        shutil.rmtree(settings["checkpoints"], ignore_errors=True)
    say(stage="done")


def initialize(deepspeed: Any, settings: dict[str, Any]) -> Any:
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH))
    module, _, name = settings["optimizer"].rpartition(".")
    optimizer = getattr(importlib.import_module(module), name)(model.parameters(), lr=1e-3) if name else None
    config = settings["config"]
    if int(os.getenv("LOCAL_WORLD_SIZE") or os.getenv("LOCAL_SIZE") or 1) < torch.distributed.get_world_size():
        config.setdefault("checkpoint", {})["use_node_local_storage"] = True
    return deepspeed.initialize(model=model, model_parameters=model.parameters(), optimizer=optimizer, config=config)[0]


def loss_of(engine: Any) -> Any:
    import torch

    inputs = torch.linspace(-1, 1, 2 * WIDTH, device=engine.device).reshape(2, WIDTH)
    return engine(inputs.to(next(engine.module.parameters()).dtype)).float().pow(2).mean()


def train(engine: Any, steps: int) -> list[float]:
    losses = []
    for _ in range(steps * engine.gradient_accumulation_steps()):
        loss = loss_of(engine)
        losses.append(loss.item())
        engine.backward(loss)
        engine.step()
        say()
    return losses


def all_reduce(device: Any) -> float | None:
    """The bus bandwidth in bytes per second, as nccl-tests computes it."""
    import torch

    world, size = torch.distributed.get_world_size(), REDUCED_BYTES.get(device.type, REDUCED_BYTES_ON_GPUS)
    values = torch.full([size // 4], torch.distributed.get_rank() + 1.0, device=device)
    torch.distributed.all_reduce(values)
    if not values.eq(world * (world + 1) / 2).all():
        raise ArithmeticError(f"a sum over {world} ranks came out wrong")
    started = time.perf_counter()
    for _ in range(REDUCTIONS):
        torch.distributed.all_reduce(values.zero_())
    values[0].item()  # Waits for the device.
    return REDUCTIONS * size * 2 * (world - 1) / world / (time.perf_counter() - started) or None


def links(engine: Any) -> list[float]:
    """Bytes per second from each node to the next. With three or more, a slow node lies between two slow links."""
    import torch

    distributed, device = torch.distributed, engine.device
    rank, leads = distributed.get_rank(), torch.zeros(distributed.get_world_size(), device=device)
    leads[rank] = engine.local_rank == 0
    distributed.all_reduce(leads)
    leaders = leads.nonzero().flatten().tolist()
    if len(leaders) < 3:
        return []
    speeds, data = (
        torch.zeros(len(leaders), device=device),
        torch.zeros(REDUCED_BYTES.get(device.type, REDUCED_BYTES_ON_GPUS) // 4, device=device),
    )
    # In each turn, a node is part of at most one link.
    turns = [range(0, len(leaders) - 1, 2), range(1, len(leaders) - 1, 2), [len(leaders) - 1]]
    for number in (number for turn in turns for number in turn):
        one, other = leaders[number], leaders[(number + 1) % len(leaders)]
        for _ in range(3 if rank in (one, other) else 0):  # We keep the best, as the first try also connects.
            started = time.perf_counter()
            for step in (distributed.send, distributed.recv)[:: 1 if rank == one else -1]:
                step(data, other if rank == one else one)
            data[0].item()
            speeds[number] = max(speeds[number].item(), 8 * data.numel() / (time.perf_counter() - started))
            say()
    distributed.all_reduce(speeds, distributed.ReduceOp.MAX)
    return [float(speed) for speed in speeds]


def reload(engine: Any, folder: str) -> None:
    """Takes a step between saving and loading, so that a load which does nothing is noticed."""
    saved, expected = engine.global_steps, train(engine, 1)[0]
    path, state = engine.load_checkpoint(folder)
    if path is None or state["mark"] != STEPS or engine.global_steps != saved:
        raise OSError("the checkpoint that was just saved did not load")
    found = loss_of(engine).item()
    if abs(found - expected) > 1e-4 * abs(expected):
        raise ArithmeticError(f"the loss was {expected} when saved, and is {found} after reloading")


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]  # The other probes must not hide modules of the same name.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    try:
        main(json.loads(base64.urlsafe_b64decode(sys.argv[-1])))
    except Exception as error:
        traceback.print_exc()
        message = f"{type(error).__name__}: {error}"
        say(error=message if len(message) < 600 else message[:600].rpartition(" ")[0])  # Never half a secret.
        sys.exit(1)

"""Runs a config through the installed DeepSpeed's own classes, as far as they work without ranks, devices or ops."""

from __future__ import annotations

import importlib
import logging
import re
import sys
import warnings
from typing import Any
from unittest import mock

from .builders import base_classes

# An optimizer raises one of these for bad parameters. Other errors come from the stand-ins below.
OBJECTIONS = (AssertionError, AttributeError, IndexError, KeyError, NotImplementedError, TypeError, ValueError)


class NotModelled(AttributeError):
    """This release's engine asks for something that only a real one has."""


class Watched(dict):  # type: ignore[type-arg]
    """Records which keys are looked up, whether or not they are present."""

    def __init__(self, data: dict[str, Any], path: str, asked: dict[str, set[str]]) -> None:
        blocks = {
            name: Watched(value, f"{path}{name}.", asked) for name, value in data.items() if isinstance(value, dict)
        }
        super().__init__({**data, **blocks})
        self._asked = asked.setdefault(path[:-1], set())

    def __contains__(self, name: Any) -> bool:
        self._asked.add(name)
        return super().__contains__(name)

    def __getitem__(self, name: Any) -> Any:
        self._asked.add(name)
        return super().__getitem__(name)

    def get(self, name: Any, default: Any = None) -> Any:
        self._asked.add(name)
        return super().get(name, default)

    def keys(self) -> Any:
        return self  # This way `name in block.keys()` is recorded too.


class Trial(logging.Handler):
    """This patches DeepSpeed permanently, so run it in a child process."""

    def __init__(self, builds_optimizer: bool, builds_scheduler: bool) -> None:
        super().__init__(logging.WARNING)
        self._builds_optimizer, self._builds_scheduler = builds_optimizer, builds_scheduler
        self.logged: list[str] = []
        self.parsed: Any = None
        self.step = ""
        warnings.simplefilter("ignore")
        logger = logging.getLogger("DeepSpeed")
        logger.handlers = [self]
        logger.setLevel(logging.WARNING)
        _stand_in_for_hardware()

    def emit(self, record: logging.LogRecord) -> None:
        self.logged.append(record.getMessage())

    def error_of(self, data: dict[str, Any], asked: dict[str, set[str]] | None = None) -> Exception | None:
        self.step, self.logged = "config", []
        try:
            watched = Watched(data, "", {} if asked is None else asked)
            self.parsed = importlib.import_module("deepspeed.runtime.config").DeepSpeedConfig(watched)
        except Exception as error:
            return error
        try:
            self._make_optimizer()
        except Exception as error:
            is_a_refusal = isinstance(error, RuntimeError) and "support" in str(error)
            lacks_hardware = re.search("CUDA|init_process_group|not been implemented on", str(error))
            is_ours = (
                isinstance(error, NotModelled) or not (isinstance(error, OBJECTIONS) or is_a_refusal) or lacks_hardware
            )
            return None if is_ours else error
        return None

    def _make_optimizer(self) -> None:
        import torch

        engine = _bare_engine(self.parsed)
        self.step = "engine"
        engine.client_optimizer = None if self._builds_optimizer else torch.optim.AdamW(engine.module.parameters())
        engine._do_sanity_check()
        optimizer = engine.client_optimizer
        if optimizer is None and engine.optimizer_name():
            self.step = "optimizer"
            getattr(sys.modules["deepspeed"], "set_optimizer_flags", lambda *_: None)(self.parsed, engine.module)
            optimizer = engine._configure_basic_optimizer(list(engine.module.parameters()))
            engine._do_optimizer_sanity_check(optimizer)
        if self._builds_scheduler and engine.scheduler_name():
            self.step = "scheduler"
            engine._scheduler_from_config(optimizer or torch.optim.AdamW(engine.module.parameters()))


def _bare_engine(config: Any) -> Any:
    import torch

    class Bare(importlib.import_module("deepspeed.runtime.engine").DeepSpeedEngine):  # type: ignore[misc]
        def __init__(self) -> None:
            torch.nn.Module.__init__(self)
            self.__dict__.update(_config=config, module=torch.nn.Linear(4, 4), global_rank=0, client_lr_scheduler=None)
            self.__dict__.update(mpu=None, pipeline_parallelism=False, has_moe_layers=False, zenflow=False)

        def __getattr__(self, name: str) -> Any:
            raise NotModelled(name)

        def __del__(self) -> None:
            pass

    return Bare()


def _stand_in_for_hardware() -> None:
    """Ops, ranks and the device's types are judged elsewhere."""
    import torch

    accelerator = type(importlib.import_module("deepspeed.accelerator").get_accelerator())
    for name in ("is_fp16_supported", "is_bf16_supported"):
        setattr(accelerator, name, lambda _: True)
    accelerator.IntTensor = property(lambda _: torch.IntTensor)
    for base in base_classes():
        base.load = lambda *_, **__: mock.Mock()
    for name, module in list(sys.modules.items()):
        if name.startswith("deepspeed.ops.") and "get_cpu_info" in vars(module):
            vars(module)["get_cpu_info"] = dict
    sys.modules["cpuinfo"] = mock.Mock(get_cpu_info=dict)  # It sleeps for a second.
    vars(importlib.import_module("deepspeed.comm")).update(get_rank=lambda *_: 0, get_world_size=lambda *_: 1)
    add_group = torch.optim.Optimizer.add_param_group  # Its wrapper imports all of torch._dynamo.
    torch.optim.Optimizer.add_param_group = getattr(add_group, "__wrapped__", add_group)
    # DeepSpeed's Muon has it as a decorator, which takes seconds.
    vars(torch)["compile"] = lambda function=None, **_: function or (lambda decorated: decorated)

"""Fixes that problems in several areas offer."""

import json
from shlex import join

from dsdoctor import actions
from dsdoctor.actions import SetVariable
from dsdoctor.findings import Proposal, manual, safe
from dsdoctor.knowledge.deepspeed import JIT_CACHE_VARIABLE
from dsdoctor.situation import Situation

USE_THE_CPU = manual("If you want to train on the CPU, tell DeepSpeed", SetVariable("DS_ACCELERATOR", "cpu"))
LAUNCH_ON_EACH_NODE = manual(
    "Start the launcher on each node yourself, with these flags and that node's number",
    "--no_ssh --node_rank 0",
)


def remove_byte_order_mark(situation: Situation) -> Proposal:
    command = join(["sed", "-i", r"1s/^\xef\xbb\xbf//", "--", situation.details.file or "FILE"])
    return manual("Remove the byte order mark", command)


def move_cache(situation: Situation, parent: str = "", variable: str = "") -> Proposal:
    """To a new private folder, by default on a local disk."""
    variable = variable or situation.details.variable or JIT_CACHE_VARIABLE
    if parent:
        return safe(f"Point {variable} at a new folder in dsdoctor's data folder", actions.NewCache(variable, parent))
    parent = "/var/tmp" if situation.details.folder.startswith("/tmp") else "/tmp"
    return safe(f"Point {variable} at a new private folder on this node", actions.NewCache(variable, parent))


def another_mode(situation: Situation) -> Proposal | None:
    """The smallest change of ZeRO stage and offload with which the model's state fits."""
    stage, offload = situation.details.stage, situation.details.offload
    if stage is None:
        return None
    block = {"stage": stage, **{name: {"device": "cpu"} for name in offload}}
    mode = f"ZeRO-{stage} with offload to the CPU" if offload else f"ZeRO-{stage}"
    title = f"Use {mode}, which fits here. In the config, set"
    return manual(title, f'"zero_optimization": {json.dumps(block)}')


def container_option(program: str, purpose: str, option: str) -> Proposal:
    return manual(f"Recreate the container {purpose}. Add this to `{program} run`", option)

"""Fixes that problems of several areas offer."""

from shlex import join, quote

from dsdoctor.actions import Command, NewCache
from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import JIT_CACHE_VARIABLE
from dsdoctor.situation import Situation

from .commands import export
from .grades import manual, safe

USE_THE_CPU = manual("If you mean to use the CPU, say so", export("DS_ACCELERATOR", "cpu"))
LAUNCH_ON_EACH_NODE = manual(
    "Start the launcher on each node yourself",
    "deepspeed --no_ssh --node_rank N --master_addr HOST --hostfile FILE ...",
)


def remove_byte_order_mark(here: Situation) -> Fix:
    return manual("Remove the mark", join(["sed", "-i", r"1s/^\xef\xbb\xbf//", "--", here.word("file")]))


def move_cache(here: Situation, parent: str = "") -> Fix:
    """To a private folder, by default on a local disk; mktemp makes sure that nobody else prepared it."""
    variable = here["variable"] or JIT_CACHE_VARIABLE
    title = "Use a new folder among dsdoctor's" if parent else "Use a private folder on this node"
    making = [Command(join(["mkdir", "-p", parent]))] if parent else []
    parent = parent or ("/var/tmp" if here["folder"].startswith("/tmp") else "/tmp")
    text = f'export {variable}="$(mktemp -d {quote(f"{parent}/{variable.lower()}.XXXXXX")})"'
    return safe(title, *making, Command(text, NewCache(variable, parent)))


def another_mode(here: Situation) -> Fix | None:
    """The least change of ZeRO stage and offload with which the model's state fits."""
    offloads = "".join(f', "{block}": {{"device": "cpu"}}' for block in here["offload"].split())
    setting = f'"zero_optimization": {{"stage": {here["stage"]}{offloads}}}'
    return manual(f"Use {here['mode']}, which fits here", setting) if here["mode"] else None

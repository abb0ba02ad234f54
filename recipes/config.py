"""The DeepSpeed config. dsdoctor never edits it: a fix shows the line as it should be."""

import json
import os
import re
from shlex import join

from dsdoctor.findings import Proposal, manual
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from ._fixes.commands import again, python
from ._fixes.shared import remove_byte_order_mark


def _place(situation: Situation) -> str:
    file, line = situation.details.file or "the config", situation.details.line
    return f"{file}, line {line}" if line else file


def _setting(situation: Situation, key: str, value: str) -> Proposal:
    return manual(f"In {situation.details.file or 'the config'}, set", f"{json.dumps(key)}: {value}")


def _correction(situation: Situation, otherwise: str) -> Proposal:
    """`otherwise` says what to do when the finding does not know the right value."""
    details, place = situation.details, _place(situation)
    *blocks, name = re.split(r"\.| -> ", details.key)

    def line(key: str, value: str) -> str:
        return f"{json.dumps(key)}: {value}" if value else json.dumps(key)

    if details.rename:
        return manual(f"In {place}, rename {name} to", line(details.rename, details.current))
    if details.block is not None:
        target = f"into the block {details.block}" if details.block else "to the top level"
        return manual(f"In {place}, move this key {target}", line(name, details.current))
    if details.value:
        where = f" in the block {'.'.join(blocks)}" if blocks and not details.current else ""
        return manual(f"In {place}, set this{where}", line(name, details.value))
    if name:
        return manual(f"In {place}, {'remove this key' if details.remove else otherwise}", line(name, details.current))
    check = (
        again(situation, "-v")
        if situation.job_options
        else join(["dsdoctor", "check", "--config", details.file or "FILE"])
    )
    return manual(f"In {place}, {otherwise}. To find the key", check)


@recipe("config.file-not-found")
def file_not_found(situation: Situation) -> Fixes:
    """DeepSpeed gets no config: the path does not exist, or the command names none.

    A relative path starts from the job's working folder. DeepSpeed tries to decode a path that it cannot find as
    base64, so its error may mention base64.
    """
    if flag := situation.details.flag:
        yield manual("Add this flag after the script's name, followed by the path of the config", flag)
    else:
        search = join(["find", ".", "-name", os.path.basename(situation.details.file) or "*.json"])
        yield manual("Correct the path of the config in the job. To search for the file", search)


@recipe("config.syntax")
def syntax(situation: Situation) -> Fixes:
    """The program that reads the config file cannot parse it.

    DeepSpeed accepts comments, trailing commas and a byte order mark. The Hugging Face Trainer and accelerate read
    strict JSON, so a file that works in one job can fail in another.
    """
    if situation.details.has_byte_order_mark:
        yield remove_byte_order_mark(situation)
    test = python(situation, "-m", "json.tool", "--", situation.details.file or "FILE")
    yield manual(f"Correct {_place(situation)}. This command passes when the file is valid JSON", test)


@recipe("config.given-twice")
def given_twice(situation: Situation) -> Fixes:
    """deepspeed.initialize gets two configs, and stops.

    It accepts a config from `config=` or from --deepspeed_config in `args`, but not from both.
    """
    flag = situation.details.flag or "--deepspeed_config"
    yield manual("Remove `config=` from the call of deepspeed.initialize, or remove this from the command", flag)


@recipe("config.bad-key")
def bad_key(situation: Situation) -> Fixes:
    """The config has a key that DeepSpeed rejects, or lacks a key that it needs.

    A rejected key may be misspelled, in the wrong block, given twice, removed from DeepSpeed, or newer than the
    installed release.
    """
    yield _correction(situation, "correct the spelling of this key, or move it to the right block")


@recipe("config.ignored-key")
def ignored_key(situation: Situation) -> Fixes:
    """A setting in the config has no effect, and DeepSpeed does not say so.

    The key is misspelled, or is in a block where DeepSpeed never looks for it. Or it requests an offload that this ZeRO
    stage does not do.
    """
    yield _correction(situation, "correct the spelling of this key, or move it to the right block")


@recipe("config.deprecated-key")
def deprecated_key(situation: Situation) -> Fixes:
    """The config uses a key that a newer key has replaced.

    The old key still works alone, but DeepSpeed rejects a config that has both.
    """
    yield _correction(situation, "replace this key with the newer one")


@recipe("config.bad-value")
def bad_value(situation: Situation) -> Fixes:
    """A value in the config has the wrong type or range, or conflicts with another value.

    A common case is a number in quotes.
    """
    yield _correction(situation, "correct this value")


@recipe("config.optimizer-params")
def optimizer_params(situation: Situation) -> Fixes:
    """The optimizer or the scheduler gets an argument, or a value, that it does not accept.

    The config's `params` go directly to its constructor. Offload changes the optimizer's class, so the same `params`
    can work without offload and fail with it.
    """
    yield _correction(situation, "correct this value")


@recipe("config.batch-size-mismatch")
def batch_size_mismatch(situation: Situation) -> Fixes:
    """The config's batch sizes are missing, or do not agree with each other and with the number of ranks.

    train_batch_size must equal train_micro_batch_size_per_gpu x gradient_accumulation_steps x the number of
    data-parallel ranks. So it becomes wrong when the number of GPUs changes. If you leave it out, DeepSpeed calculates
    it.
    """
    if situation.details.flag:
        yield manual("Add this to the script's arguments", situation.details.flag)
    else:
        yield _correction(situation, "correct this value")


@recipe("config.auto-unresolved")
def auto_unresolved(situation: Situation) -> Fixes:
    """The config has an "auto" that nothing replaces with a value.

    Only the Hugging Face Trainer and accelerate fill in "auto", and only for some keys. For DeepSpeed itself, "auto" is
    just a string.
    """
    yield _correction(situation, 'replace "auto" with a number')


@recipe("config.hf-mismatch")
def hf_mismatch(situation: Situation) -> Fixes:
    """A value in the config differs from the same setting of the Hugging Face Trainer or accelerate.

    The Trainer compares the two values and stops, even if its own value is only a default. With "auto" in the config,
    the Trainer's value is used.
    """
    yield _correction(situation, 'set this key to "auto"')


@recipe("config.fp16-and-bf16")
def fp16_and_bf16(situation: Situation) -> Fixes:
    """Both fp16 and bf16 are enabled, and DeepSpeed can train in only one precision.

    One of them may come from the script's arguments, through an "auto" in the config.
    """
    yield _setting(situation, "fp16", '{"enabled": false}')


@recipe("config.fp16-unsupported")
def fp16_unsupported(situation: Situation) -> Fixes:
    """The job requests fp16, and DeepSpeed does not support fp16 on this device.

    Many CPUs lack it. The request can be in the script's arguments or in the config.
    """
    yield _setting(situation, "fp16", '{"enabled": false}')


@recipe("config.bf16-unsupported")
def bf16_unsupported(situation: Situation) -> Fixes:
    """DeepSpeed does not support bf16 on this device, so a job that requests bf16 stops.

    NVIDIA's GPUs have bf16 and tf32 from Ampere on. A V100 or a T4 has neither. The request can be in the script's
    arguments or in the config.
    """
    if situation.details.key:
        yield _correction(situation, "turn bf16 off")
    yield manual("Use fp16 instead. With the Trainer, replace --bf16 with", "--fp16")


@recipe("config.default-clipping")
def default_clipping(situation: Situation) -> Fixes:
    """The config does not set gradient_clipping, so DeepSpeed clips at another value than the Trainer's max_grad_norm.

    The default changed in DeepSpeed 0.19.3, from 0, which does not clip, to 1.
    """
    yield _setting(situation, "gradient_clipping", '"auto"')


@recipe("config.nvme-path")
def nvme_path(situation: Situation) -> Fixes:
    """The nvme_path for NVMe offload is not set, or is not suitable.

    DeepSpeed swaps state to that folder at every step. The folder must be writable, have enough space, and be on a
    local disk.
    """
    title = f"In {_place(situation)}, name a folder on a local disk, which `df -hl` lists. For example"
    yield manual(title, '"nvme_path": "/local/nvme"')


@recipe("config.offload-client-optimizer")
def offload_client_optimizer(situation: Situation) -> Fixes:
    """The config offloads the optimizer, and the script passes an optimizer that is not DeepSpeed's CPU optimizer.

    DeepSpeed rejects other optimizers because they are much slower on the CPU, unless zero_force_ds_cpu_optimizer is
    false.
    """
    yield manual("Use DeepSpeed's CPU optimizer in the script", "from deepspeed.ops.adam import DeepSpeedCPUAdam")
    yield _setting(situation, "zero_force_ds_cpu_optimizer", "false")


@recipe("config.untested-optimizer")
def untested_optimizer(situation: Situation) -> Fixes:
    """ZeRO rejects an optimizer that is not on DeepSpeed's list of tested optimizers.

    ZeRO gives the optimizer flat shards instead of whole tensors. That is correct only if the optimizer treats each
    weight separately. zero_allow_untested_optimizer turns this test off.
    """
    yield _setting(situation, "zero_allow_untested_optimizer", "true")


@recipe("config.loss-scale-minimum")
def loss_scale_minimum(situation: Situation) -> Fixes:
    """fp16 training stops, because the loss scale cannot be lowered any further.

    DeepSpeed lowers the scale whenever gradients overflow, and here they overflow at every step. The loss has diverged,
    or the model needs the range of bf16. A fixed loss scale removes the error message, but not the overflow.
    """
    yield manual("On Ampere or later GPUs, train in bf16", '"bf16": {"enabled": true},', '"fp16": {"enabled": false}')
    yield manual("Lower the learning rate. With the Trainer, for example", "--learning_rate 1e-5")


@recipe("config.zero3-device-map")
def zero3_device_map(situation: Situation) -> Fixes:
    """The script loads its model with device_map or low_cpu_mem_usage, which transformers rejects under ZeRO-3.

    ZeRO-3 places the weights itself.
    """
    yield manual("Remove these arguments from the call of from_pretrained", "device_map", "low_cpu_mem_usage")


@recipe("config.tf32-unsupported")
def tf32_unsupported(situation: Situation) -> Fixes:
    """The Trainer is told to use TF32. GPUs before Ampere, such as the V100 and the T4, do not have it."""
    yield manual("Turn TF32 off in the job's arguments", "--tf32 False")


@recipe("config.zero-warmup")
def zero_warmup(situation: Situation) -> Fixes:
    """The Trainer fills in 0 for the scheduler's warmup_num_steps, and DeepSpeed requires at least 1.

    A number in the config does not help, because the Trainer compares that number with its own arguments.
    """
    yield manual("Add this to the job's arguments", "--warmup_steps 1")

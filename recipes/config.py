"""The DeepSpeed config. dsdoctor never edits it: a fix shows the line as it should be."""

import json
import re
from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.grades import manual
from ._fixes.shared import remove_byte_order_mark


def _place(here: Situation) -> str:
    return (here["file"] or "the config") + (f", line {here['line']}" if here["line"] not in ("", "0") else "")


def _setting(here: Situation, key: str, value: str) -> Fix:
    return manual(f"In {here['file'] or 'the config'}, set", f"{json.dumps(key)}: {value}")


def _correction(here: Situation, otherwise: str, look_for: str = "KEY") -> Fix:
    name = re.split(r"\.| -> ", here["key"])[-1] or look_for
    if here["rename"]:
        return manual(f"In {_place(here)}, rename {name} to", json.dumps(here["rename"]))
    if here["value"]:
        block = here["key"].rpartition(".")[0]
        return manual(
            f"In {_place(here)}, set" + f" under {block}" * bool(block and here.is_from_log),
            f"{json.dumps(name)}: {here['value']}",
        )
    title = f"In {_place(here)}, remove {name}" if here["remove"] else f"In {_place(here)}, {otherwise}"
    return manual(title, join(["grep", "-nF", "-e", name, "--", here.word("file")]))


@recipe("config.file-not-found")
def file_not_found(here: Situation) -> Iterator[Fix]:
    """DeepSpeed gets no config: the path does not exist, or the command names none.

    A relative path is taken from the job's working folder. DeepSpeed tries to decode a path that it cannot find as
    base64, so its error may speak of that.
    """
    yield manual("Find it, and give its full path", join(["find", ".", "-name", here.word("file").rpartition("/")[2]]))


@recipe("config.syntax")
def syntax(here: Situation) -> Iterator[Fix]:
    """The config file cannot be parsed by the program that reads it.

    DeepSpeed takes comments, trailing commas and a byte order mark. The Hugging Face Trainer and accelerate read strict
    JSON, so a file that works in one job can fail in another.
    """
    if "byte order mark" in here["problem"]:
        yield remove_byte_order_mark(here)
    yield manual(
        f"Correct {_place(here)}, until this passes", join([here.python, "-m", "json.tool", "--", here.word("file")])
    )


@recipe("config.given-twice")
def given_twice(here: Situation) -> Iterator[Fix]:
    """deepspeed.initialize is given two configs, and refuses.

    It takes one from `config=` or from the --deepspeed_config in `args`, never both.
    """
    yield manual(
        "Leave --deepspeed_config out of the command, or `config=` out of the call",
        "grep -rn -A6 'deepspeed.initialize' --include='*.py' .",
    )


@recipe("config.bad-key")
def bad_key(here: Situation) -> Iterator[Fix]:
    """The config has a key that is refused, or lacks one that is needed.

    A refused key is misspelt, in the wrong block, given twice, removed from DeepSpeed, or newer than the installed
    release.
    """
    yield _correction(here, "correct, move or remove it" if here.is_from_log else "move it to its own block")


@recipe("config.ignored-key")
def ignored_key(here: Situation) -> Iterator[Fix]:
    """A setting in the config has no effect, and DeepSpeed does not say so.

    The key is misspelt or in the wrong block, where DeepSpeed never looks, or it asks for an offload that the ZeRO
    stage does not do.
    """
    yield _correction(here, "move it to its own block")


@recipe("config.deprecated-key")
def deprecated_key(here: Situation) -> Iterator[Fix]:
    """The config uses a key that a newer one has replaced.

    The old key still works alone, but DeepSpeed refuses a config that has both.
    """
    yield _correction(here, "replace it")


@recipe("config.bad-value")
def bad_value(here: Situation) -> Iterator[Fix]:
    """A value in the config has the wrong type or range, or does not go with another.

    A number in quotes is a common case.
    """
    yield _correction(here, "correct it")


@recipe("config.optimizer-params")
def optimizer_params(here: Situation) -> Iterator[Fix]:
    """The optimizer or scheduler is given an argument, or a value, that it does not take.

    The config's `params` go straight to its constructor. Offload changes which class that is, so the same `params` can
    work without offload and fail with it.
    """
    yield _correction(here, "correct it")


@recipe("config.batch-size-mismatch")
def batch_size_mismatch(here: Situation) -> Iterator[Fix]:
    """The config's batch sizes are missing, or do not agree with each other and the number of ranks.

    train_batch_size must equal train_micro_batch_size_per_gpu x gradient_accumulation_steps x the data-parallel ranks,
    so it breaks when the number of GPUs changes. Left out, it is worked out from the others.
    """
    if here["flag"]:
        yield manual("Add this to the script's arguments", here["flag"])
    else:
        yield _correction(here, "correct it")


@recipe("config.auto-unresolved")
def auto_unresolved(here: Situation) -> Iterator[Fix]:
    """The config has an "auto" that nothing replaces with a value.

    Only the Hugging Face Trainer and accelerate fill in "auto", and only for some keys. To DeepSpeed itself it is a
    string.
    """
    yield _correction(here, 'put a number in place of each "auto"', '"auto"')


@recipe("config.hf-mismatch")
def hf_mismatch(here: Situation) -> Iterator[Fix]:
    """A value in the config differs from the same setting of the Hugging Face Trainer or accelerate.

    The Trainer compares the two and stops, even where its own is only a default. With "auto" in the config, its own is
    used.
    """
    yield _correction(here, 'set it to "auto"')


@recipe("config.fp16-and-bf16")
def fp16_and_bf16(here: Situation) -> Iterator[Fix]:
    """Both fp16 and bf16 are enabled, and DeepSpeed trains in only one precision.

    One of them may come from the script's arguments, through an "auto" in the config.
    """
    yield _correction(here, "turn one off", '16"')


@recipe("config.fp16-unsupported")
def fp16_unsupported(here: Situation) -> Iterator[Fix]:
    """The job asks for fp16, which DeepSpeed does not support on this device.

    Many CPUs lack it. It can be asked for in the script's arguments as well as in the config.
    """
    yield _correction(here, "turn fp16 off", "fp16")


@recipe("config.bf16-unsupported")
def bf16_unsupported(here: Situation) -> Iterator[Fix]:
    """DeepSpeed does not support bf16 on this device, so a job that asks for it stops.

    NVIDIA's GPUs have bf16, and tf32, from Ampere on; a V100 or a T4 has neither. They can be asked for in the script's
    arguments as well as in the config.
    """
    if here["key"]:
        yield _correction(here, "turn bf16 off")
    yield manual(
        "Find where the job asks for bf16, and use fp16 there",
        "grep -rnE 'bf16|bfloat16|tf32' --include='*.json' --include='*.sh' --include='*.yaml' .",
    )


@recipe("config.default-clipping")
def default_clipping(here: Situation) -> Iterator[Fix]:
    """The config does not set gradient_clipping, so its results depend on the DeepSpeed release.

    The default changed from 0, which does not clip, to 1 in DeepSpeed 0.19.3.
    """
    yield _setting(here, "gradient_clipping", here["value"] or "1.0")
    yield manual("For the results of older releases", '"gradient_clipping": 0')


@recipe("config.nvme-path")
def nvme_path(here: Situation) -> Iterator[Fix]:
    """The nvme_path of NVMe offload is not set, or does not suit it.

    DeepSpeed swaps state to that folder at every step, so it must be writable, have room, and be on a local disk.
    """
    yield manual(f"In {_place(here)}, name a folder on a local disk", '"nvme_path": "/local/nvme"')
    yield manual("See the local disks", "df -hl")


@recipe("config.offload-client-optimizer")
def offload_client_optimizer(here: Situation) -> Iterator[Fix]:
    """The config offloads the optimizer, and the script passes one that is not DeepSpeed's CPU optimizer.

    DeepSpeed refuses others because they are much slower on the CPU, unless zero_force_ds_cpu_optimizer is false.
    """
    yield manual("Make that one in the script", "from deepspeed.ops.adam import DeepSpeedCPUAdam")
    yield _setting(here, "zero_force_ds_cpu_optimizer", "false")


@recipe("config.untested-optimizer")
def untested_optimizer(here: Situation) -> Iterator[Fix]:
    """ZeRO refuses an optimizer that is not on DeepSpeed's list of tested ones.

    ZeRO gives the optimizer flat shards in place of whole tensors, which is right only if it treats each weight by
    itself. zero_allow_untested_optimizer lifts the refusal.
    """
    yield _setting(here, "zero_allow_untested_optimizer", "true")


@recipe("config.loss-scale-minimum")
def loss_scale_minimum(here: Situation) -> Iterator[Fix]:
    """fp16 training stops because the loss scale cannot be lowered any further.

    DeepSpeed lowers it whenever gradients overflow, and here they do at every step: the loss has diverged, or the model
    needs the range of bf16. A fixed loss scale removes the error, not the overflow.
    """
    yield manual("On Ampere or later GPUs, train in bf16", '"bf16": {"enabled": true},', '"fp16": {"enabled": false}')
    yield manual("Lower the learning rate; see where the loss stopped being a number", "grep -niwm3 -E 'nan|inf' LOG")


@recipe("config.zero3-device-map")
def zero3_device_map(here: Situation) -> Iterator[Fix]:
    """The script loads its model with device_map or low_cpu_mem_usage, which transformers refuses under ZeRO-3.

    ZeRO-3 places the weights itself.
    """
    yield manual("Remove both arguments", "grep -rnE 'device_map|low_cpu_mem_usage' --include='*.py' .")


@recipe("config.tf32-unsupported")
def tf32_unsupported(here: Situation) -> Iterator[Fix]:
    """The Trainer is told to use TF32, which GPUs before Ampere, such as the V100 and the T4, do not have."""
    yield manual("Turn it off in the job's arguments", "--tf32 False")


@recipe("config.zero-warmup")
def zero_warmup(here: Situation) -> Iterator[Fix]:
    """The Trainer fills in 0 for the scheduler's warmup_num_steps, and DeepSpeed demands at least 1.

    A number in the config does not help, because the Trainer compares it with its own arguments.
    """
    yield manual("Add this to the job's arguments", "--warmup_steps 1")

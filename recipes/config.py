"""The DeepSpeed config. dsdoctor never edits it: a fix shows the line as it should be."""

import json
import re
from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes import manual
from ._shared import remove_byte_order_mark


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
    """The path does not exist from the job's working folder. DeepSpeed then reports a base64 error."""
    yield manual("Find it, and give its full path", join(["find", ".", "-name", here.word("file").rpartition("/")[2]]))


@recipe("config.syntax")
def syntax(here: Situation) -> Iterator[Fix]:
    """DeepSpeed takes comments, trailing commas and a byte order mark. The Trainer and accelerate take none of them."""
    if "byte order mark" in here["problem"]:
        yield remove_byte_order_mark(here)
    yield manual(
        f"Correct {_place(here)}, until this passes", join([here.python, "-m", "json.tool", "--", here.word("file")])
    )


@recipe("config.given-twice")
def given_twice(here: Situation) -> Iterator[Fix]:
    """deepspeed.initialize takes its config from `config=` or from `args.deepspeed_config`, never both."""
    yield manual(
        "Leave --deepspeed_config out of the command, or `config=` out of the call",
        "grep -rn -A6 'deepspeed.initialize' --include='*.py' .",
    )


@recipe("config.bad-key")
def bad_key(here: Situation) -> Iterator[Fix]:
    """A key is misspelt, misplaced, repeated, removed, or newer than the installed DeepSpeed."""
    yield _correction(here, "correct, move or remove it" if here.is_from_log else "move it to its own block")


@recipe("config.ignored-key")
def ignored_key(here: Situation) -> Iterator[Fix]:
    """DeepSpeed never reads this key, and says nothing, so the job runs without the setting."""
    yield _correction(here, "move it to its own block")


@recipe("config.deprecated-key")
def deprecated_key(here: Situation) -> Iterator[Fix]:
    """The key still works, and DeepSpeed refuses it beside its successor."""
    yield _correction(here, "replace it")


@recipe("config.bad-value")
def bad_value(here: Situation) -> Iterator[Fix]:
    """A value has the wrong type or range, or does not go with another."""
    yield _correction(here, "correct it")


@recipe("config.optimizer-params")
def optimizer_params(here: Situation) -> Iterator[Fix]:
    """`params` go straight to the constructor of the optimizer or scheduler, and offload changes which that is."""
    yield _correction(here, "correct it")


@recipe("config.batch-size-mismatch")
def batch_size_mismatch(here: Situation) -> Iterator[Fix]:
    """train_batch_size must be micro-batch x accumulation x ranks. Left out, it is worked out from the others."""
    if here["flag"]:
        yield manual("Add this to the script's arguments", here["flag"])
    else:
        yield _correction(here, "correct it")


@recipe("config.auto-unresolved")
def auto_unresolved(here: Situation) -> Iterator[Fix]:
    """Only the Trainer and accelerate fill in "auto", and only for some keys. To DeepSpeed it is a string."""
    yield _correction(here, 'put a number in place of each "auto"', '"auto"')


@recipe("config.hf-mismatch")
def hf_mismatch(here: Situation) -> Iterator[Fix]:
    """The Trainer refuses a value in the config that differs from its own argument, defaults included."""
    yield _correction(here, 'set it to "auto"')


@recipe("config.fp16-and-bf16")
def fp16_and_bf16(here: Situation) -> Iterator[Fix]:
    """Only one of the two can be on."""
    yield _correction(here, "turn one off", '16"')


@recipe("config.fp16-unsupported")
def fp16_unsupported(here: Situation) -> Iterator[Fix]:
    """The device has no fp16. Turn it off in the script's arguments as well as the config."""
    yield _correction(here, "turn fp16 off", "fp16")


@recipe("config.bf16-unsupported")
def bf16_unsupported(here: Situation) -> Iterator[Fix]:
    """The device has no bf16. Use fp16, in the script's arguments as well as the config, and turn tf32 off."""
    if here["key"]:
        yield _correction(here, "turn bf16 off")
    yield manual(
        "Find where the job asks for bf16, and use fp16 there",
        "grep -rnE 'bf16|bfloat16|tf32' --include='*.json' --include='*.sh' --include='*.yaml' .",
    )


@recipe("config.default-clipping")
def default_clipping(here: Situation) -> Iterator[Fix]:
    """The default of gradient_clipping changed from 0 to 1, so the same config trains differently after an upgrade."""
    yield _setting(here, "gradient_clipping", here["value"] or "1.0")
    yield manual("For the results of older releases", '"gradient_clipping": 0')


@recipe("config.nvme-path")
def nvme_path(here: Situation) -> Iterator[Fix]:
    """NVMe offload needs a folder that it can write, with room, on a local disk."""
    yield manual(f"In {_place(here)}, name a folder on a local disk", '"nvme_path": "/local/nvme"')
    yield manual("See the local disks", "df -hl")


@recipe("config.offload-client-optimizer")
def offload_client_optimizer(here: Situation) -> Iterator[Fix]:
    """With optimizer offload, DeepSpeed insists on its own CPU optimizer, which is several times faster."""
    yield manual("Make that one in the script", "from deepspeed.ops.adam import DeepSpeedCPUAdam")
    yield _setting(here, "zero_force_ds_cpu_optimizer", "false")


@recipe("config.untested-optimizer")
def untested_optimizer(here: Situation) -> Iterator[Fix]:
    """ZeRO gives the optimizer flat shards, which is right only for those that treat each weight by itself."""
    yield _setting(here, "zero_allow_untested_optimizer", "true")


@recipe("config.loss-scale-minimum")
def loss_scale_minimum(here: Situation) -> Iterator[Fix]:
    """fp16 gradients overflow on every step. A fixed loss scale removes the error, not the overflow."""
    yield manual("On Ampere or later GPUs, train in bf16", '"bf16": {"enabled": true},', '"fp16": {"enabled": false}')
    yield manual("Lower the learning rate; see where the loss stopped being a number", "grep -niwm3 -E 'nan|inf' LOG")


@recipe("config.zero3-device-map")
def zero3_device_map(here: Situation) -> Iterator[Fix]:
    """ZeRO-3 places the weights itself, so from_pretrained takes neither device_map nor low_cpu_mem_usage."""
    yield manual("Remove both arguments", "grep -rnE 'device_map|low_cpu_mem_usage' --include='*.py' .")

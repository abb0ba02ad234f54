"""The model, the data and the output folder."""

import os
from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import LOADS_CHECKPOINTS_OF_TORCH_2_6_FROM
from dsdoctor.knowledge.huggingface import LOADS_ITS_RANDOM_STATE_FROM
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.commands import python
from ._fixes.grades import manual
from ._fixes.packages import install, upgrade_deepspeed
from ._fixes.shared import another_mode


@recipe("cuda.out-of-memory")
def out_of_memory(here: Situation) -> Iterator[Fix | None]:
    """The job needs more memory than a GPU has.

    The weights, gradients and optimizer state shrink with a higher ZeRO stage, offload or more GPUs. Activations come
    on top, and shrink with the micro-batch.
    """
    yield another_mode(here)
    if here.is_from_log:
        yield manual(
            "If it came in a forward or backward pass, shrink the activations",
            "--per_device_train_batch_size 1 --gradient_checkpointing",
        )
        yield manual("If it came before, split the model's state further", '"zero_optimization": {"stage": 3}')
    yield manual(
        "Use more GPUs, or train fewer weights; see what fits on more",
        "dsdoctor check --ranks N --model DIR --config FILE",
    )


@recipe("model.incomplete-download")
def incomplete_download(here: Situation) -> Iterator[Fix]:
    """Some of the model's files are missing, cut short or damaged.

    A download stopped part-way, or the repository was cloned without git-lfs, which leaves small pointer files in place
    of the weights.
    """
    files = here["files"].split("\0") if here["files"] else []
    if here["pointers"]:
        yield manual("Fetch the real files", join(["git", "-C", here.word("folder"), "lfs", "pull"]))
    where = [here.word("model")] if here["hub"] else ["REPOSITORY", "--local-dir", here.word("folder")]
    yield manual(
        "Download them again, on a machine with a network",
        join(["hf", "download", *where, "--force-download", *["--"] * bool(files), *files]),
    )


@recipe("model.not-cached")
def not_cached(here: Situation) -> Iterator[Fix]:
    """The model is not, or not wholly, in the Hugging Face cache.

    The job must download it, which fails on a node with no network or with HF_HUB_OFFLINE set.
    """
    yield manual(
        "Download it first, on a machine with a network and the same HF_HOME",
        join(["hf", "download", "--", here.word("model")]),
    )


@recipe("model.not-found")
def model_not_found(here: Situation) -> Iterator[Fix]:
    """The model's path does not exist, and transformers then complains that it is no name on the Hub."""
    yield _look_beside(here)


@recipe("data.not-found")
def data_not_found(here: Situation) -> Iterator[Fix]:
    """A data path among the job's arguments does not exist, seen from its working folder."""
    yield _look_beside(here)


def _look_beside(here: Situation) -> Fix:
    return manual(
        "Correct the path; see what is there", join(["ls", "--", os.path.dirname(here["path"].rstrip("/")) or "."])
    )


@recipe("model.output-not-writable")
def output_not_writable(here: Situation) -> Iterator[Fix]:
    """The job cannot write to its output folder.

    It may train until its first checkpoint, and stop only there.
    """
    yield manual("Choose a folder of your own; see whose this is", join(["ls", "-ld", "--", here.word("folder")]))


@recipe("model.checkpoint-world-size")
def checkpoint_world_size(here: Situation) -> Iterator[Fix]:
    """A ZeRO checkpoint is loaded on another number of ranks than saved it.

    It holds one shard of the optimizer for each rank, and must be converted before it can be divided differently.
    """
    yield manual("Resume on as many ranks", join(["deepspeed", "--num_gpus", here["saved"] or "N", "..."]))
    yield manual(
        'Convert it, and set "checkpoint": {"load_universal": true} in the config',
        python(here, "-m", "deepspeed.checkpoint.ds_to_universal", "--input_folder", "STEP", "--output_folder", "NEW"),
    )
    yield manual("Keep only the weights", python(here, "CHECKPOINT/zero_to_fp32.py", "CHECKPOINT", "WEIGHTS"))


@recipe("model.weights-only-load")
def weights_only_load(here: Situation) -> Iterator[Fix]:
    """torch.load refuses a checkpoint that holds objects other than tensors.

    From 2.6, torch loads only weights unless it is told otherwise. DeepSpeed tells it from 0.16.0, and older
    transformers releases meet the same refusal with their random state.
    """
    if here["name"].startswith("numpy"):
        requirement = f"transformers>={LOADS_ITS_RANDOM_STATE_FROM}"
        yield install(here, "Install a transformers that loads its own random state", requirement)
    else:
        yield upgrade_deepspeed(here, "that loads its own checkpoints", LOADS_CHECKPOINTS_OF_TORCH_2_6_FROM)
    yield manual("In your own code, and only for a file that you trust", "torch.load(path, weights_only=False)")

"""The model, the data and the output folder."""

import os
from shlex import join, quote

from dsdoctor.findings import Proposal, manual
from dsdoctor.knowledge.deepspeed import LOADS_CHECKPOINTS_OF_TORCH_2_6_FROM
from dsdoctor.knowledge.huggingface import LOADS_ITS_RANDOM_STATE_FROM
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from ._fixes.commands import python
from ._fixes.packages import install, upgrade_deepspeed
from ._fixes.shared import another_mode


@recipe("cuda.out-of-memory")
def out_of_memory(situation: Situation) -> Fixes:
    """The job needs more memory than a GPU has.

    The weights, gradients and optimizer state get smaller with a higher ZeRO stage, with offload, or with more GPUs.
    Activations need memory too, and get smaller with a smaller micro-batch.
    """
    yield another_mode(situation)
    stage_3 = '"zero_optimization": {"stage": 3}'
    if situation.is_from_log:
        smaller = "--per_device_train_batch_size 1 --gradient_checkpointing"
        yield manual("If the error came in a forward or backward pass, make the activations smaller", smaller)
        yield manual("If it came earlier, split the model's state further", stage_3)
    else:
        yield manual("Train fewer weights, for example with LoRA, or use more GPUs with ZeRO-3", stage_3)


@recipe("model.incomplete-download")
def incomplete_download(situation: Situation) -> Fixes:
    """Some of the model's files are missing, truncated or damaged.

    A download was interrupted, or the repository was cloned without git-lfs. Such a clone has small pointer files
    instead of the weights.
    """
    details = situation.details
    if details.pointers:
        yield manual("Download the real files", join(["git", "-C", details.folder or ".", "lfs", "pull"]))
    title = "Download the files again, on a machine with a network"
    if details.is_on_hub:
        files = ["--", *details.files] if details.files else []
        yield manual(title, join(["hf", "download", details.model, "--force-download", *files]))
    else:
        paths = [os.path.join(details.folder, name) for name in details.files] or [
            details.folder or "the model's folder"
        ]
        yield manual("Download or copy these again from the model's source", *map(quote, paths))


@recipe("model.not-cached")
def not_cached(situation: Situation) -> Fixes:
    """The model is not in the Hugging Face cache, or only part of it is.

    The job must download it. That fails on a node with no network, or with HF_HUB_OFFLINE set.
    """
    command = join(["hf", "download", "--", situation.details.model or "MODEL"])
    yield manual("Download the model first, on a machine with a network and the same HF_HOME", command)


@recipe("model.not-found")
def model_not_found(situation: Situation) -> Fixes:
    """The model's path does not exist. transformers then complains that the path is not a valid name on the Hub."""
    yield _correct_the_path(situation)


@recipe("data.not-found")
def data_not_found(situation: Situation) -> Fixes:
    """A data path in the job's arguments does not exist, starting from the job's working folder."""
    yield _correct_the_path(situation)


def _correct_the_path(situation: Situation) -> Proposal:
    search = join(["find", ".", "-name", os.path.basename(situation.details.path.rstrip("/")) or "NAME"])
    return manual("Correct the path in the job's arguments. To search for that name", search)


@recipe("model.output-not-writable")
def output_not_writable(situation: Situation) -> Fixes:
    """The job cannot write to its output folder.

    The job may train until its first checkpoint, and stop only then.
    """
    flag = situation.details.flag or "--output_dir"
    yield manual("Save to a folder that you own. For example", f'{flag} "$HOME/checkpoints"')


@recipe("model.checkpoint-world-size")
def checkpoint_world_size(situation: Situation) -> Fixes:
    """A ZeRO checkpoint is loaded on a different number of ranks than the number that saved it.

    The checkpoint holds one shard of the optimizer for each rank. It must be converted before it can be divided
    differently.
    """
    if saved := situation.details.saved:
        yield manual("Resume with the same number of ranks", f"deepspeed --num_gpus {saved} ...")
    converter = ("-m", "deepspeed.checkpoint.ds_to_universal", "--input_folder", "STEP", "--output_folder", "NEW")
    title = 'Convert the checkpoint, and set "checkpoint": {"load_universal": true} in the config'
    yield manual(title, python(situation, *converter))
    yield manual("Keep only the weights", python(situation, "CHECKPOINT/zero_to_fp32.py", "CHECKPOINT", "WEIGHTS"))


@recipe("model.weights-only-load")
def weights_only_load(situation: Situation) -> Fixes:
    """torch.load rejects a checkpoint that holds objects other than tensors.

    From 2.6, torch loads only weights by default. DeepSpeed turns that default off from 0.16.0. Older transformers
    releases get the same error when they load their random state.
    """
    if situation.details.name.startswith("numpy"):
        requirement = f"transformers>={LOADS_ITS_RANDOM_STATE_FROM}"
        yield install(situation, "Install a transformers that can load its own random state", requirement)
    else:
        yield upgrade_deepspeed(situation, "that can load its own checkpoints", LOADS_CHECKPOINTS_OF_TORCH_2_6_FROM)
    yield manual("In your own code, and only for a file that you trust", "torch.load(path, weights_only=False)")

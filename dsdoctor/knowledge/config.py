"""What a DeepSpeed config means for ops and memory, and its usual keys for when DeepSpeed is not installed."""

import os
from collections.abc import Mapping
from typing import Any

from dsdoctor.facts.job import Entry, Framework, lookup
from dsdoctor.knowledge.deepspeed import USUAL_OPTIMIZER_OPS

BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
PRECISION_KEYS = ("fp16.enabled", "bf16.enabled", "bfloat16.enabled")
OFFLOADS = ("zero_optimization.offload_optimizer", "zero_optimization.offload_param")
SPLITS_MODEL = ("sequence_parallel_size", "tensor_parallel", "elasticity", "autotuning", "expert_parallel")
OPS_OF_CLASSES = {
    "DeepSpeedCPUAdam": "cpu_adam", "FusedAdam": "fused_adam", "DeepSpeedCPUAdagrad": "cpu_adagrad",
    "DeepSpeedCPULion": "cpu_lion", "FusedLion": "fused_lion", "FusedLamb": "fused_lamb",
}  # fmt: skip
# By `optimizer.type`: without offload, and with it.
_OPS_OF_TYPES = {
    "adam": ("fused_adam", "cpu_adam"), "adamw": ("fused_adam", "cpu_adam"), "adagrad": ("", "cpu_adagrad"),
    "lion": ("fused_lion", "cpu_lion"), "lamb": ("fused_lamb", "fused_lamb"),
}  # fmt: skip

# With offload, an optimizer that the script passes must be one of these.
CPU_OPTIMIZERS = ("DeepSpeedCPUAdam", "DeepSpeedCPULion")
# ZeRO accepts only these optimizers of torch.
_TESTED_TORCH_OPTIMIZERS = ("Adam", "AdamW", "Adagrad", "Muon")
# For each parameter: a master copy and Adam's two moments in 32 bits. A checkpoint adds the half-precision weight.
OPTIMIZER_STATE_BYTES = 12
CHECKPOINT_BYTES = OPTIMIZER_STATE_BYTES + 2

_OFFLOAD_KEYS = "device nvme_path buffer_count pin_memory"
_STAGE_3_KEYS = (
    "prefetch_bucket_size param_persistence_threshold model_persistence_threshold max_live_parameters"
    " max_reuse_distance gather_16bit_weights_on_model_save module_granularity_threshold"
    " use_all_reduce_for_fetch_params"
)
_BF16_KEYS = "enabled immediate_grad_update check_grad_overflow bf16_master_weights_and_grads bf16_optimizer_states"
# The usual keys of each block, over all releases. The lists are incomplete, so only a near miss is a misspelling.
USUAL_KEYS = {
    block: tuple(keys.split())
    for block, keys in {
        "": "train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps optimizer scheduler fp16 bf16"
        " bfloat16 amp gradient_clipping zero_optimization zero_allow_untested_optimizer zero_force_ds_cpu_optimizer"
        " steps_per_print wall_clock_breakdown dump_state prescale_gradients gradient_predivide_factor aio checkpoint"
        " communication_data_type activation_checkpointing flops_profiler tensorboard wandb csv_monitor comms_logger"
        " data_types hybrid_engine pipeline autotuning compile tensor_parallel memory_breakdown sparse_gradients"
        " data_parallel_size sequence_parallel_size seq_parallel_communication_data_type",
        "optimizer": "type params legacy_fusion",
        "scheduler": "type params",
        "fp16": "enabled auto_cast loss_scale initial_scale_power loss_scale_window hysteresis consecutive_hysteresis"
        " min_loss_scale fp16_master_weights_and_grads",
        "bf16": _BF16_KEYS,
        "bfloat16": _BF16_KEYS,
        "zero_optimization": "stage contiguous_gradients reduce_scatter reduce_bucket_size allgather_partitions"
        " allgather_bucket_size overlap_comm load_from_fp32_weights elastic_checkpoint offload_param offload_optimizer"
        " sub_group_size cpu_offload cpu_offload_param cpu_offload_use_pin_memory ignore_unused_parameters"
        " round_robin_gradients zero_hpz_partition_size zero_quantized_weights zero_quantized_nontrainable_weights"
        " zero_quantized_gradients memory_efficient_linear stage3_gather_fp16_weights_on_model_save"
        f" {_STAGE_3_KEYS} {' '.join('stage3_' + key for key in _STAGE_3_KEYS.split())}",
        OFFLOADS[0]: f"{_OFFLOAD_KEYS} pipeline_read pipeline_write fast_init ratio",
        OFFLOADS[1]: f"{_OFFLOAD_KEYS} buffer_size max_in_cpu",
    }.items()
}
DEPRECATED = {
    "zero_optimization.cpu_offload": "offload_optimizer",
    "zero_optimization.cpu_offload_param": "offload_param",
    "zero_optimization.stage3_gather_fp16_weights_on_model_save": "stage3_gather_16bit_weights_on_model_save",
}
REMOVED_IN = {
    **dict.fromkeys(
        ("nebula", "compression_training", "quantize_training", "sparse_attention", "zero_optimization.mics_shard_size",
         "zero_optimization.mics_hierarchical_params_gather"),
        "0.19.7",
    ),
    **dict.fromkeys(
        ("amp", "sparse_gradients", "eigenvalue", "elasticity", "graph_harvesting", "curriculum_learning",
         "progressive_layer_drop", "zero_optimization.zeropp_loco_param"),
        "0.19.8",
    ),
}  # fmt: skip
CLIPS_BY_DEFAULT_FROM = "0.19.3"

Data = Mapping[str, Any] | None


def stage(config: Data) -> int:
    value = lookup(config, "zero_optimization.stage", lookup(config, "zero_optimization") is True)
    return int(float(value)) if str(value) in ("1", "2", "3", "1.0", "2.0", "3.0") else int(value is True)


def offload_device(config: Data, block: str) -> str:
    """Returns "cpu" or "nvme", or an empty string if that block has no effect."""
    if block == OFFLOADS[0]:
        old_key, first_stage = "zero_optimization.cpu_offload", 1
    else:
        old_key, first_stage = "zero_optimization.cpu_offload_param", 3
    device = lookup(config, f"{block}.device", "cpu" if lookup(config, old_key) is True else "")
    return device if device in ("cpu", "nvme") and stage(config) >= first_stage else ""


def wants_cpu_optimizer(config: Data) -> bool:
    """This holds even in stage 0, where nothing is offloaded."""
    return bool(offload_device(config, OFFLOADS[0])) or lookup(config, f"{OFFLOADS[0]}.device") in ("cpu", "nvme")


def forces_cpu_optimizer(config: Data) -> bool:
    """If so, DeepSpeed rejects the script's optimizer unless it is one of `CPU_OPTIMIZERS`."""
    return wants_cpu_optimizer(config) and bool(lookup(config, "zero_force_ds_cpu_optimizer", True))


def is_untested_with_zero(optimizer: str) -> bool:
    """Takes a dotted name. A third party's class may derive from a tested one, so it does not count as untested."""
    name = optimizer.rpartition(".")[2]
    return name == "FusedLamb" or (optimizer.startswith("torch.") and name not in _TESTED_TORCH_OPTIMIZERS)


def nvme_paths(config: Data, workdir: str) -> dict[str, str]:
    """The path of each offload block that uses NVMe. Below stage 3, "nvme" offloads to the CPU."""
    blocks = [block for block in OFFLOADS if offload_device(config, block) == "nvme" and stage(config) == 3]
    named = {block: lookup(config, f"{block}.nvme_path") for block in blocks}
    return {
        block: os.path.normpath(os.path.join(workdir, path)) for block, path in named.items() if isinstance(path, str)
    }


def precision(config: Data) -> str:
    """Returns "fp16", "bf16" or "fp32"."""
    on = [name for name in ("fp16", "bf16", "bfloat16") if lookup(config, f"{name}.enabled") in (True, "true", "True")]
    return on[0].replace("bfloat16", "bf16") if on else "fp32"


def ops_for(config: Data, entry: Entry | None, framework: Framework) -> tuple[list[str], list[str]]:
    """The ops that the job needs, and those that it may need because its optimizer could not be determined."""
    needed = _optimizer_ops(config, entry, framework)
    made = [OPS_OF_CLASSES.get(optimizer.name.rpartition(".")[2]) for optimizer in (entry.optimizers if entry else ())]
    possible = [*USUAL_OPTIMIZER_OPS, *filter(None, made)] if needed is None else []
    needed = [name for name in needed or () if name]
    if stage(config) == 3 and "nvme" in (offload_device(config, block) for block in OFFLOADS):
        needed.append("gds" if lookup(config, "aio.use_gds") is True else "async_io")
    if stage(config) == 3 and any(
        lookup(config, f"zero_optimization.zero_quantized_{part}") is True
        for part in ("weights", "gradients", "nontrainable_weights")
    ):
        needed.append("quantizer")
    return needed, [name for name in dict.fromkeys(possible) if name not in needed]


def _optimizer_ops(config: Data, entry: Entry | None, framework: Framework) -> list[str] | None:
    offloads = wants_cpu_optimizer(config)
    passes = entry.passes_optimizer if entry else None
    kind = lookup(config, "optimizer.type")
    optimizers = entry.optimizers if entry else ()
    certain = [optimizer.name.rpartition(".")[2] for optimizer in optimizers if optimizer.is_certain]
    forces = forces_cpu_optimizer(config)
    if certain and (passes or (framework.wraps_the_scripts_optimizer and config is not None)):
        if forces and framework.wraps_the_scripts_optimizer:
            return ["cpu_adam"]
        return [OPS_OF_CLASSES.get(name, "") for name in certain]
    if isinstance(kind, str) and not passes:
        if lookup(config, "optimizer.params.torch_adam") and kind.lower() in ("adam", "adamw"):
            return []
        if kind.lower() in ("muon", "onebitadam", "zerooneadam", "onebitlamb"):
            return None
        usual_op, offload_op = _OPS_OF_TYPES.get(kind.lower(), ("", ""))
        op = offload_op if offloads else usual_op
        return [f"reflow_{op}" if lookup(config, "zero_optimization.reflow") is not None else op]
    if forces and (passes is not False or framework.has_trainer_arguments):
        return ["cpu_adam"]
    return [] if passes is False and config is not None else None

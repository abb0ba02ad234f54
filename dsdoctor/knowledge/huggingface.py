"""What the Hugging Face Trainer and accelerate do to a DeepSpeed config."""

from typing import Any

from dsdoctor._util.versions import between

AVOIDS_NO_SYNC_FROM = "4.47.1"
# The releases of transformers that neither call no_sync under ZeRO nor fill in fractions.
SOUND_TRANSFORMERS = f"transformers>={AVOIDS_NO_SYNC_FROM},<5"
HAS_DEEPSPEED_MODULE_BEFORE = "4.46"
LOADS_ITS_RANDOM_STATE_FROM = "4.50"  # Earlier releases cannot with torch 2.6.
WARMS_UP_ONE_STEP_FROM = "5.18"  # Even if its arguments ask for no warm-up.
WARMUP_KEY = "scheduler.params.warmup_num_steps"
# Before this driver, accelerate rejects several RTX 40 cards unless both variables are set.
TRUSTS_RTX_40_LINKS_FROM, RTX_40_VARIABLES = "550.40.07", ("NCCL_P2P_DISABLE", "NCCL_IB_DISABLE")

# Keys that the Trainer fills where they are "auto", and otherwise compares with these arguments.
MATCHED = {
    "train_micro_batch_size_per_gpu": ("per_device_train_batch_size",),
    "gradient_accumulation_steps": ("gradient_accumulation_steps",),
    "gradient_clipping": ("max_grad_norm",),
    "optimizer.params.lr": ("learning_rate",),
    "optimizer.params.betas": ("adam_beta1", "adam_beta2"),
    "optimizer.params.eps": ("adam_epsilon",),
    "optimizer.params.weight_decay": ("weight_decay",),
    "scheduler.params.warmup_max_lr": ("learning_rate",),
    "fp16.enabled": ("fp16", "fp16_full_eval"),
    "bf16.enabled": ("bf16", "bf16_full_eval"),
}
DEFAULTS: dict[str, Any] = {
    "per_device_train_batch_size": 8, "gradient_accumulation_steps": 1, "max_grad_norm": 1.0, "learning_rate": 5e-5,
    "adam_beta1": 0.9, "adam_beta2": 0.999, "adam_epsilon": 1e-8, "weight_decay": 0.0, "fp16": False, "bf16": False,
    "fp16_full_eval": False, "bf16_full_eval": False, "use_cpu": False, "no_cuda": False, "auto_find_batch_size": False,
    "dataloader_num_workers": 0, "tf32": False, "warmup_steps": 0, "warmup_ratio": 0.0,
}  # fmt: skip

# The keys whose "auto" the Trainer or accelerate fills in, with the value that we use if the real one is unknown.
STAND_INS: dict[str, Any] = {
    "train_batch_size": None, "train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 1,
    "gradient_clipping": 1.0, "fp16.enabled": False, "bf16.enabled": False, "amp.enabled": False, "amp.opt_level": "O1",
    "optimizer.params.lr": 5e-5, "optimizer.params.betas": [0.9, 0.999], "optimizer.params.eps": 1e-8,
    "optimizer.params.weight_decay": 0.0, "scheduler.params.warmup_min_lr": 0, "scheduler.params.warmup_max_lr": 5e-5,
    "scheduler.params.warmup_num_steps": 2, "scheduler.params.total_num_steps": 1000,
    "zero_optimization.reduce_bucket_size": 1 << 20, "zero_optimization.stage3_prefetch_bucket_size": 1 << 20,
    "zero_optimization.stage3_param_persistence_threshold": 10_240, "zero_optimization.stage": 2,
    "zero_optimization.stage3_gather_16bit_weights_on_model_save": False,
    "zero_optimization.offload_optimizer.device": "none", "zero_optimization.offload_param.device": "none",
    "zero_optimization.offload_optimizer.nvme_path": "none", "zero_optimization.offload_param.nvme_path": "none",
}  # fmt: skip
# accelerate's settings that fill "auto".
FROM_ACCELERATE = {
    "gradient_accumulation_steps": "gradient_accumulation_steps", "gradient_clipping": "gradient_clipping",
    "zero_optimization.stage": "zero_stage", "zero_optimization.offload_optimizer.device": "offload_optimizer_device",
    "zero_optimization.offload_param.device": "offload_param_device",
}  # fmt: skip


def calls_refused_no_sync(transformers: str, deepspeed: str) -> bool:
    return between(deepspeed, "0.16") and between(transformers, "4.46", AVOIDS_NO_SYNC_FROM)


def fills_refused_fractions(transformers: str, deepspeed: str) -> bool:
    return between(deepspeed, "0.15") and between(transformers, before="4.45")

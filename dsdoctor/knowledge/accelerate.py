"""What `accelerate launch` accepts in its YAML."""

# The distributed_type that each flag stands for.
KINDS = {"use_deepspeed": "DEEPSPEED", "multi_gpu": "MULTI_GPU", "use_fsdp": "FSDP", "cpu": "NO"}
# With deepspeed_config_file, accelerate rejects these settings, although its message says that they are ignored.
BELONG_IN_THE_CONFIG = (
    "gradient_accumulation_steps", "gradient_clipping", "zero_stage", "offload_optimizer_device",
    "offload_param_device", "offload_param_nvme_path", "offload_optimizer_nvme_path", "zero3_save_16bit_model",
)  # fmt: skip
ONLY_UNDER_DEEPSPEED_CONFIG = (*BELONG_IN_THE_CONFIG, "deepspeed_config_file", "deepspeed_hostfile", "zero3_init_flag")
PRECISIONS = ("no", "fp8", "fp16", "bf16")

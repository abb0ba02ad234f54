"""The DeepSpeed config."""

from dsdoctor.symptoms import Weight, anywhere, beneath, either, in_users_code, near, perhaps, symptom, unless

_LONGEST_LIST = 150  # Lines of one error. pydantic takes three for each key.
_FROM_DEEPSPEED = beneath(r"/deepspeed/", last=2)
_IN_A_CONFIG_CLASS = either(
    near(
        "validation error{:s?} for {:DeepSpeed|\\w*Offload|Comms|\\w*Monitor|Tensor[BP]|Wandb|CSV}",
        before=_LONGEST_LIST,
        after=0,
    ),
    beneath(r"deepspeed/runtime/config_utils\.py"),
)
_READING_THE_CONFIG = beneath(r"(utils|integrations|transformers)/deepspeed\.py|deepspeed/runtime/config\.py")
# pydantic prints the key on a line of its own, and the complaint on the next.
_KEY = "{key:^\\w[\\w.-]*(?: -> [\\w-]+)*}"
_MISMATCHES = "DeepSpeed config values that mismatch"

SYMPTOMS = [
    symptom(
        "config.batch-size-mismatch",
        "train_batch_size is not micro-batch x accumulation x ranks[: {total} != {micro} x {steps} x {ranks}].",
        "gradient_acc_step * world_size {total:number} != {micro:number} * {steps:number} * {ranks:number}",
        "Check batch related parameters",
        key="train_batch_size",
        remove="yes",
    ),
    symptom(
        "config.batch-size-mismatch",
        "The config's batch sizes are missing, or give each rank a batch of 0.",
        "{:size|gpu|steps}: 0 has to be greater than 0",
        "Either train_batch_size or train_micro_batch_size_per_gpu needs to be provided",
        key="train_micro_batch_size_per_gpu",
        value="1",
    ),
    symptom(
        "config.bad-key",
        "The config has an unknown key[: {key}].",
        _KEY + " Extra inputs are not permitted",
        _KEY + " extra fields not permitted",
        "Extra inputs are not permitted",
        "extra fields not permitted",
        when=[_IN_A_CONFIG_CLASS],
        one_per="key",
    ),
    symptom(
        "config.bad-key",
        "The config has the key {key} twice.[ These keys are repeated too: {others}.]",
        "Duplicate keys in DeepSpeed config: ['{key}', {others:[^\\]]+}]",
        "Duplicate keys in DeepSpeed config: ['{key}'",
        remove="yes",
    ),
    symptom(
        "config.deprecated-key",
        "The config has both the deprecated key {key} and its replacement.",
        "Cannot provide deprecated parameter '{key}'",
        remove="yes",
    ),
    symptom(
        "config.fractional-bucket-size",
        'An older transformers filled in "auto"[ for {key}] with a fraction, which DeepSpeed 0.15 and later reject.',
        _KEY + " Input should be a valid integer, got a number with a fractional part",
        "valid integer, got a number with a fractional part",
        when=[either(_IN_A_CONFIG_CLASS, near("_bucket_size", before=1, after=0))],
    ),
    symptom(
        "config.bad-value",
        "DeepSpeed rejects a value in the config[: the value of {key}].",
        _KEY + " Input should be ",
        _KEY + " value is not a valid ",
        _KEY + " Value error, ",
        when=[_IN_A_CONFIG_CLASS],
        weight=Weight.GENERAL,
        one_per="key",
    ),
    symptom(
        "config.bad-value",
        "DeepSpeed rejects a value in the config.",
        "DeepSpeedConfigError: ",
        "is not a supported DeepSpeed Optimizer",
        "Maximum supported ZeRO stage is",
        "Invalid communication_data_type",
        "DeepSpeed does not recognize LR scheduler",
        weight=Weight.GENERAL,
    ),
    symptom(
        "config.auto-unresolved",
        'The config has a string, most likely "auto", where DeepSpeed needs a number.',
        "not supported between instances of {:'str' and '(?:int|float)'|'(?:int|float)' and 'str'}",
        "unsupported operand type(s) for {:\\S+}: {:'str' and|'\\w+' and 'str'}",
        "can't multiply sequence by non-int of type",
        "not all arguments converted during string formatting",
        when=[
            either(_FROM_DEEPSPEED, beneath(r"engine\.py in _configure_(basic_optimizer|lr_scheduler)")),
            unless(in_users_code),
        ],
    ),
    symptom(
        "config.auto-unresolved",
        'The config has "auto"[ for {key}], and no framework replaced it with a value.',
        "'{key:quoted}' not found in kwargs",
        "Please specify '{key:quoted}' without 'auto'",
    ),
    symptom(
        "config.auto-unresolved",
        'The config has "auto", and no framework replaced it with a value.',
        "{:base 10|to float}: 'auto'",
        "input_value='auto'",
        when=[beneath(r"/deepspeed")],
    ),
    symptom(
        "config.hf-mismatch",
        "{key} is {config_value} in the config, but {trainer_value} in the Trainer's arguments.",
        "- ds {key:[\\w.]+}={config_value:.+?} vs hf ...={trainer_value:.+}",
        when=[near(_MISMATCHES, before=_LONGEST_LIST, after=0)],
        one_per="key",
        value='"auto"',
    ),
    symptom(
        "config.hf-mismatch",
        "The config disagrees with the Trainer's arguments.",
        _MISMATCHES,
        one_per="key",
        value='"auto"',
    ),
    symptom(
        "config.hf-mismatch",
        "The config disagrees with accelerate's mixed precision.",
        "--mixed_precision' arg cannot be set to",
    ),
    symptom(
        "config.fp16-and-bf16",
        "fp16 and bf16 are both on.",
        "bfloat16 and fp16 modes cannot be simultaneously enabled",
        "At most one of fp16 and bf16 can be True",
    ),
    symptom(
        "config.bf16-unsupported",
        "The job asks for bf16 or tf32, which the device does not support.",
        "Your setup doesn't support bf16",
        "Type bf16 is not supported",
        "does not support bfloat16",
        "bf16 mixed precision requires",
        "Bfloat16 is only supported on GPUs with",
        "--tf32 requires Ampere",
        "Feature '.bf16' requires .target sm_80",
    ),
    symptom(
        "config.fp16-unsupported",
        "The job asks for fp16, which the device does not support.",
        "Type fp16 is not supported",
        "FP16 Mixed precision training with AMP or APEX...can only be used on",
    ),
    symptom(
        "config.loss-scale-minimum",
        "fp16 gradients overflowed on every step, until the loss scale reached its minimum.",
        "loss scale already at minimum",
    ),
    symptom(
        "config.offload-client-optimizer",
        "The config offloads the optimizer, but the script's optimizer is not one of DeepSpeed's CPU optimizers.",
        "ZeRO-Offload with a client provided optimizer",
    ),
    symptom(
        "config.untested-optimizer",
        "ZeRO is used with an optimizer that DeepSpeed has not tested[, {optimizer}].",
        "You are using an untested ZeRO Optimizer",
        when=[perhaps(anywhere("Checking ZeRO support for optimizer={optimizer}"))],
    ),
    symptom(
        "config.optimizer-params",
        "The optimizer or scheduler does not accept the config's parameter {key}.",
        "got an unexpected keyword argument '{key}'",
        when=[beneath(r"engine\.py in (_configure_basic_optimizer|_scheduler_from_config)", last=1)],
        remove="yes",
    ),
    symptom(
        "config.zero3-device-map",
        "The script passes device_map or low_cpu_mem_usage, while ZeRO-3 places the weights itself.",
        "DeepSpeed Zero-3 is not compatible with",
    ),
    symptom(
        "config.file-not-found",
        "The config[ {file}] was not found from the job's working folder.",
        "string path to an existing deepspeed config...Received: {file}",
        "string path to an existing deepspeed config",
        "DeepSpeed configuration file: {file} is not an existing file",
    ),
    symptom(
        "config.file-not-found",
        "The config was not found from the job's working folder.",
        "Incorrect padding",
        "Invalid base64-encoded string",
        when=[_READING_THE_CONFIG],
        weight=Weight.GENERAL,
    ),
    symptom(
        "config.syntax",
        "The config has a syntax error: {problem}[, at line {line}].",
        "DecodeError: {problem:.*?}: line {line:number} column",
        when=[_READING_THE_CONFIG, unless(beneath("base64"))],
        weight=Weight.GENERAL,
    ),
    symptom(
        "config.given-twice",
        "deepspeed.initialize got two configs: one in the call, and one on the command line.",
        "we were given deepspeed configs in the deepspeed arguments and",
    ),
    symptom(
        "config.nvme-path",
        "NVMe offload cannot use its folder[, {folder}].",
        "[Errno {:2|13|30}] ...: '{folder:quoted}'",
        when=[beneath(r"deepspeed/runtime/(swap_tensor/|zero/stage3\.py in _configure_tensor_swapping)", last=4)],
    ),
]

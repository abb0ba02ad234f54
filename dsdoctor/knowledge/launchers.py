"""The launchers' command lines. A probe reads the installed release's source to see which flags it has."""

from collections.abc import Mapping

from dsdoctor.facts.job import Launcher

DEFAULT_PORT, C10D_PORT = 29500, 29400
MOST_SLOTS = 4096  # No more slots than this are counted on one node.
DEFAULT_HOSTFILE = "/job/hostfile"
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")

PROGRAMS = {
    "deepspeed": Launcher.DEEPSPEED,
    "ds": Launcher.DEEPSPEED,
    "deepspeed.pt": Launcher.DEEPSPEED,
    "torchrun": Launcher.TORCHRUN,
    "accelerate": Launcher.ACCELERATE,
    "accelerate-launch": Launcher.ACCELERATE,
}
MODULES = {
    "deepspeed.launcher.runner": Launcher.DEEPSPEED,
    "torch.distributed.run": Launcher.TORCHRUN,
    "torch.distributed.launch": Launcher.TORCH_LAUNCH,
    "accelerate.commands.launch": Launcher.ACCELERATE,
    "accelerate.commands.accelerate_cli": Launcher.ACCELERATE,
}
MAIN_MODULES = {launcher: module for module, launcher in reversed(MODULES.items())}  # Each launcher's first module.
# Programs that start their own ranks and run the Hugging Face Trainer.
FRONT_ENDS = ("llamafactory-cli", "lmf", "axolotl", "trl", "swift", "xtuner")
TRAINS_NOTHING = ("export", "preprocess", "merge-lora", "env", "vllm-serve")  # Their commands that do not train.
# The package and the files that declare each launcher's flags.
SOURCES = {
    Launcher.DEEPSPEED: ("deepspeed", "launcher/runner.py"),
    Launcher.TORCHRUN: ("torch", "distributed/run.py"),
    Launcher.TORCH_LAUNCH: ("torch", "distributed/run.py", "distributed/launch.py"),
    Launcher.ACCELERATE: ("accelerate", "commands/launch.py", "utils/launch.py"),
}


def _flags(switches: str, with_values: str) -> dict[str, bool]:
    return {f"--{name}": name not in switches.split() for name in f"{switches} {with_values}".split()}


_TORCHRUN = _flags(
    "help module no_python run_path standalone virtual_local_rank",
    "local_addr local_ranks_filter log_dir logs_specs master_addr master_port max_restarts monitor_interval nnodes"
    " node_rank nproc_per_node numa_binding rdzv_backend rdzv_conf rdzv_endpoint rdzv_id redirects role"
    " start_method tee",
)
# For each flag, whether it takes a value.
FLAGS = {
    Launcher.DEEPSPEED: _flags(
        "bind_cores_to_rank elastic_training force_multi help module no_local_rank no_python no_ssh no_ssh_check quiet"
        " save_pid",
        "autotuning bind_core_list enable_each_rank_log exclude hostfile include launcher launcher_args log_level"
        " master_addr master_port max_elastic_nodes min_elastic_nodes node_rank num_accelerators num_gpus num_nodes"
        " ssh_port venv_script",
    ),
    Launcher.TORCHRUN: _TORCHRUN,
    Launcher.TORCH_LAUNCH: {**_TORCHRUN, "--use_env": False},
    Launcher.ACCELERATE: _flags(
        "cpu debug downcast_bf16 dynamo_use_dynamic dynamo_use_fullgraph dynamo_use_regional_compilation"
        " enable_cpu_affinity help module multi_gpu no_python quiet same_network tpu use_deepspeed use_fsdp"
        " use_megatron_lm use_parallelism_config",
        "config_file deepspeed_config_file deepspeed_exclusion_filter deepspeed_hostfile deepspeed_inclusion_filter"
        " deepspeed_multinode_launcher dynamo_backend gpu_ids gradient_accumulation_steps gradient_clipping"
        " machine_rank main_process_ip main_process_port mixed_precision num_machines num_processes"
        " offload_optimizer_device offload_optimizer_nvme_path offload_param_device offload_param_nvme_path"
        " rdzv_backend tee zero3_init_flag zero3_save_16bit_model zero_stage",
    ),
}
_TORCHRUN_SHORT = {"-m": "--module", "-r": "--redirects", "-t": "--tee"}
SHORT_FLAGS = {
    Launcher.DEEPSPEED: {"-H": "--hostfile", "-i": "--include", "-e": "--exclude", "-q": "--quiet"},
    Launcher.TORCHRUN: _TORCHRUN_SHORT,
    Launcher.TORCH_LAUNCH: _TORCHRUN_SHORT,
    Launcher.ACCELERATE: {"-m": "--module", "-q": "--quiet", "-t": "--tee"},
}
NUMBERS = ("num_gpus", "num_accelerators", "num_nodes", "master_port", "node_rank", "num_processes", "num_machines")
# People often put these flags after the script, where the launcher never sees them.
OFTEN_MISPLACED = (
    "num_gpus", "num_nodes", "master_port", "master_addr", "include", "exclude", "hostfile", "nproc_per_node", "nnodes",
    "node_rank", "num_processes", "num_machines", "main_process_port",
)  # fmt: skip
ABOUT_NODES = (
    "hostfile", "num_nodes", "nnodes", "node_rank", "master_addr", "launcher", "launcher_args", "force_multi", "no_ssh",
    "rdzv_backend", "rdzv_endpoint", "rdzv_id", "rdzv_conf", "num_machines", "machine_rank", "main_process_ip",
    "deepspeed_hostfile", "deepspeed_multinode_launcher", "include", "exclude",
)  # fmt: skip
ABOUT_RANKS = ("num_gpus", "num_accelerators", "nproc_per_node", "num_processes")
DASHES_RANK_FLAG_FROM = "2"  # From this torch, the launcher passes --local-rank in place of --local_rank.
# The deepspeed launcher does not compare included slots with the devices in these releases.
SLOTS_UNCHECKED = ("0.15.2", "0.19.7")
# In these releases, importing DeepSpeed starts CUDA, so the launcher counts only the GPUs in CUDA_VISIBLE_DEVICES.
COUNTS_VISIBLE_GPUS = ("0.14.1", "0.15.2")
# Over ssh, the deepspeed launcher passes on the variables with these prefixes, and those in .deepspeed_env.
FORWARDED = ("MLFLOW", "PYTHON", "MV2", "UCX", "NCCL")
FORWARDING_FILE = ".deepspeed_env"
# Ranks on other nodes need these too, if they are set where the launcher runs.
VARIABLES_FOR_RANKS = (
    "CC", "CPATH", "CUDA_HOME", "CXX", "DS_ACCELERATOR", "GLOO_SOCKET_IFNAME", "HF_HOME", "HF_HUB_OFFLINE",
    "LD_LIBRARY_PATH", "LIBRARY_PATH", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR",
)  # fmt: skip


def package_of(program: str) -> str:
    """The package that provides a launcher. It is empty for any other program."""
    return SOURCES[PROGRAMS[program]][0] if program in PROGRAMS else ""


def ranks_flag(launcher: Launcher) -> str:
    flags = {Launcher.DEEPSPEED: "--num_gpus", Launcher.ACCELERATE: "--num_processes"}
    return flags.get(launcher, "--nproc_per_node")


def port_flag(launcher: Launcher) -> str:
    return "--main_process_port" if launcher is Launcher.ACCELERATE else "--master_port"


def uses_pdsh(flags: Mapping[str, str]) -> bool:
    """Whether the deepspeed launcher, with these flags, reaches other nodes through pdsh."""
    return flags.get("launcher", "pdsh").lower() == "pdsh" and "no_ssh" not in flags


def variables_of_a_lone_rank(port: int | str = DEFAULT_PORT) -> dict[str, str]:
    return dict(zip(RANK_VARIABLES, ("0", "0", "1", "127.0.0.1", str(port)), strict=True))


def forwarding_file(env: Mapping[str, str]) -> str:
    return env.get("DS_ENV_FILE", FORWARDING_FILE)

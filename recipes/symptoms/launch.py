"""Launchers, and the connections between nodes."""

from dsdoctor.symptoms import Weight, anywhere, beneath, in_users_code, near, perhaps, symptom, unless

_RANK_FLAG = "{flag:--local[_-]rank}"
_LAUNCHER = "{program:deepspeed|torchrun|accelerate}"
_LAUNCHER_FLAGS = "--(?:master_port|num_gpus|num_nodes|include|hostfile|nproc_per_node)"
_LAUNCHER_FLAG = "{flag:" + _LAUNCHER_FLAGS + "}"
_LAUNCHER_FLAG_WITH_VALUE = "{words:" + _LAUNCHER_FLAGS + r"(?:[= ][^\s-]\S*)?}"
_BOUND_PORT = perhaps(
    near(
        "failed to bind to {:\\S*}:{port:number}",
        "port: {port:number}, useIpv6",
        "--master_port={port:number}",
        before=None,
        after=None,
    )
)

SYMPTOMS = [
    symptom(
        "launch.port-in-use",
        "The master port[ {port}] is already in use.",
        "has failed to listen on any local network address...{:(?i:address already in use)|errno: 98|EADDRINUSE}",
        "EADDRINUSE",
        "RuntimeError: Address already in use",
        "on port '{port:number}', but another process is utilizing it",
        when=[_BOUND_PORT],
    ),
    symptom(
        "launch.port-in-use",
        "The master port {port} is already in use.",
        "failed to bind to {:\\S*}:{port:number} (errno: 98",
        weight=Weight.LAST_RESORT,
        explains=["log.cannot-listen"],
    ),
    symptom(
        "log.cannot-listen",
        "The first rank cannot listen on its port.",
        "has failed to listen on any local network address",
        weight=Weight.UNEXPLAINED,
    ),
    symptom(
        "launch.local-rank-arg",
        "The launcher adds {flag}, which the script does not accept.",
        "unrecognized arguments: ..." + _RANK_FLAG,
        "not used by the HfArgumentParser: ..." + _RANK_FLAG,
        "{:[Nn]}o such option: " + _RANK_FLAG,
        "Could not consume arg: " + _RANK_FLAG,
        "LexerNoViableAltException: " + _RANK_FLAG,
        "Unknown command line flag '{flag:local[_-]rank}'",
    ),
    symptom(
        "launch.flag-after-script",
        "The launcher's flag [{words}][{flag}] comes after the script's name, and the script rejects it.",
        "unrecognized arguments: ..." + _LAUNCHER_FLAG_WITH_VALUE,
        "not used by the HfArgumentParser: ..." + _LAUNCHER_FLAG,
        weight=Weight.GENERAL,
    ),
    symptom(
        "launch.bad-arguments",
        "{launcher} rejects its arguments: {error}",
        "{:^\\s*}{launcher:deepspeed|torchrun|accelerate}{:(?: <command>.*launch)?}: error: {error:.*}",
        weight=Weight.GENERAL,
    ),
    symptom(
        "launch.argument-unknown",
        "The script[ {script}] does not accept {arguments}.",
        "{script:(?<!\\S)\\S+\\.py}: error: unrecognized arguments: {arguments:--[\\w-]+}",
        "not used by the HfArgumentParser: ['{arguments:--[\\w-]+}",
        weight=Weight.GENERAL,
        when=[unless(near("arguments: ..." + _LAUNCHER_FLAG, "Parser: ..." + _LAUNCHER_FLAG, before=0, after=0))],
    ),
    symptom(
        "launch.command-not-found",
        "The shell cannot find {program}.",
        _LAUNCHER + ": {:command |}not found",
        "command not found: " + _LAUNCHER,
        "{:sh: |line \\d+: }{program:python3?}: command not found",
        "execve(): " + _LAUNCHER + ": No such file",
    ),
    symptom(
        "launch.script-not-found", "The script {path} does not exist.", "can't open file '{path:quoted}': [Errno 2]"
    ),
    symptom(
        "job.script-line-ends",
        "The launch script has Windows line endings.",
        "$'\\r': command not found",
        "^M: bad interpreter",
        "{:sh}\\r': No such file",
        explains=["launch.bad-arguments", "launch.script-not-found", "launch.argument-unknown"],
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "launch.accelerate-config",
        "accelerate cannot use its YAML config[ {file}].",
        "The config file at {file} had unknown keys",
        "The passed configuration file '{file:quoted}' does not exist",
        "When using 'deepspeed_config_file', the following accelerate config variables",
    ),
    symptom(
        "launch.mpi4py-missing",
        "The job was started without a launcher, so DeepSpeed asked MPI for its rank.",
        "No module named 'mpi4py'",
        "cannot load MPI library",
        "libmpi{:\\S*}: cannot open shared object",
        when=[unless(in_users_code)],
    ),
    symptom(
        "launch.mpi4py-missing",
        "The job was started without a launcher, so DeepSpeed asked MPI for its rank.",
        "An error occurred in MPI_Init",
        "MPI_INIT failed",
        when=[anywhere("attempting to detect MPI environment")],
    ),
    symptom(
        "launch.include-visible-devices",
        "The launcher was asked for GPU {slot}, but found no such slot on {host}.[ The visible GPUs are {visible}.]",
        "No slot '{slot}' specified on host '{host}'",
        when=[perhaps(anywhere("Detected {:\\w*}VISIBLE_DEVICES={visible:[\\d,]+}"))],
    ),
    symptom(
        "launch.include-visible-devices",
        "The launcher's options for choosing devices contradict each other.",
        "Cannot specify num_nodes/gpus with include/exclude",
        "include_str and exclude_str are mutually exclusive",
        "' not found in hostfile",
    ),
    symptom(
        "launch.too-many-ranks",
        "A node has more ranks than visible GPUs.",
        "invalid device ordinal",
        "device >= 0 && device < num_gpus",
        "Invalid device id{:$}",
        "is out of range. Please use a device index less than the number of accelerators",
    ),
    symptom(
        "launch.include-visible-devices",
        "The deepspeed launcher accepts only numbers in CUDA_VISIBLE_DEVICES, but the variable has a UUID.",
        "invalid literal for int() with base 10: '{:GPU|MIG}-",
        when=[unless(beneath(r"_get_nvml_gpu_id", last=2))],
    ),
    symptom(
        "launch.hostfile-invalid",
        "The launcher cannot read the hostfile[: {entry}].",
        "Hostfile contains a bad entry: {entry:[^,]*}",
        "Hostfile contains multiple entries for {entry}",
        "Hostfile is {:empty or |}not formatted correctly",
    ),
    symptom(
        "launch.fewer-nodes",
        "The job asks for several nodes, but the launcher found no hostfile that lists them.",
        "Num nodes is >1 but no extra nodes available",
    ),
    symptom(
        "launch.pdsh-missing",
        "pdsh is not installed on the launching node, or lacks its ssh module.",
        "launcher 'pdsh' not installed",
        "No such file or directory: 'pdsh'",
        'No such rcmd module "ssh"',
    ),
    symptom(
        "launch.ssh-failed",
        "The launcher cannot log in[ to {host}] with passwordless ssh.",
        "host={host} was not reachable via ssh",
        "{:(?<!\\S)(?:\\S+@)?}{host:[\\w.-]+}: Permission denied ({:publickey|password|gssapi|keyboard}",
        "Permission denied (publickey",
        "Host key verification failed",
        "ssh: Could not resolve hostname {host:[\\w.-]+}",
        "ssh: connect to host {host} port",
        "{host:(?<!\\S)[\\w.-]+}: rcmd: socket: Permission denied",
        "Command '{:\\[?'?}ssh{:.*?}' returned non-zero exit status 255",
        when=[
            unless(near("git@", "Could not read from remote repository", "rsync", before=1, after=2)),
            unless(near("'train_runtime'", before=None, after=0)),
        ],
    ),
    symptom(
        "launch.ssh-failed",
        "ssh to {host} failed, or its connection broke.",
        "{host:(?<!\\S)[\\w.-]+}: ssh exited with exit code 255",
        weight=Weight.SIGN,
        when=[unless(anywhere("exits with return code"))],
    ),
    symptom(
        "launch.node-env-differs",
        "{host} does not have {path}. The launcher needs the same path on every node.",
        "bash: {:line \\d+: |}{:cd: |}{path}: {:No such file|command not found}",
        "can't open file '{path:quoted}': [Errno 2]",
        when=[anywhere("pdsh@{}: {host:[\\w.-]+}: ssh exited with exit code")],
    ),
    symptom(
        "launch.node-env-differs",
        "{host} does not have a program that the launcher needs on every node.",
        "{host:(?<!\\S)[\\w.-]+}: ssh exited with exit code 127",
        weight=Weight.GENERAL,
    ),
    symptom(
        "launch.node-env-differs",
        "On {host}, {module} is not installed for the Python that the launcher started.",
        "No module named {:'?}{module:deepspeed|torch}{:(?![\\w.])}",
        when=[anywhere("pdsh@{}: {host:[\\w.-]+}: ssh exited with exit code"), unless(beneath("setup"))],
    ),
    symptom(
        "launch.master-unreachable",
        "A rank cannot reach the master[ at {address}:{port}].",
        "while trying to connect to ({address}, {port:number})",
        "The client socket has timed out",
        "The client socket has failed to connect to any network address of ({address}, {port:number})",
        "RuntimeError: connect() timed out",
        "The connection to the C10d store has failed",
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "launch.master-unreachable",
        "Nothing listens at the master's address and port.",
        "Connection refused",
        when=[beneath(r" in _create_c10d_store:")],
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "launch.master-unreachable",
        "Not every rank reached the master[: only {joined} connected].",
        "waiting for clients. {joined:\\d+/\\d+} clients joined",
        "Timed out initializing process group in store based barrier",
        "RendezvousTimeoutError",
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "launch.master-unreachable",
        "A rank cannot reach the master at {address}:{port}.",
        "client socket has failed to connect to {:\\[?}{address:[^\\s\\]]+}{:\\]?}:{port:number} (errno: {:110|113|101}",
        weight=Weight.LAST_RESORT,
    ),
]

"""Messages that name no cause: consequences of any failure, failures that we cannot explain, and harmless warnings."""

from functools import partial

from dsdoctor.symptoms import Weight, beneath, symptom

_echo = partial(symptom, weight=Weight.ECHO)
_unexplained = partial(symptom, weight=Weight.UNEXPLAINED)
_harmless = partial(symptom, weight=Weight.HARMLESS)

SYMPTOMS = [
    _echo(
        "log.teardown",
        "The launcher or scheduler ended the job after a rank failed.",
        "Killing subprocess {:number}",
        "exits with return code = {:-?[1-9]}",
        "ChildFailedError",
        "failed (exitcode: ",
        "closing signal SIGTERM",
        "ssh exited with exit code",
        "Exited with exit code {:[1-9]}",
        "Terminating StepId",
        "ProcessRaisedException",
        "ProcessExitedException",
        "Command '[...{:python|deepspeed|torchrun}...returned non-zero exit status",
        "mpirun {:detected|noticed} that",
    ),
    _echo(
        "log.peer-lost",
        "Ranks lost the connection to a rank that had stopped.",
        "Connection reset by peer",
        "Connection closed by {:remote |}peer",
        "remote process exited",
        "ncclRemoteError",
        "{:Error}...Broken pipe",
        "gloo/transport/...{:Read error|Connection}",
        "NCCL communicator was aborted",
        "Some NCCL operations have failed or timed out",
        "taking the entire process down",
        "failed to recv, got 0 bytes",
        "Error waiting on exit barrier",
        "RendezvousConnectionError",
        "DataLoader worker (pid...exited unexpectedly",
    ),
    _echo(
        "log.nccl-error",
        "NCCL reported a failure. Set NCCL_DEBUG=INFO to see the details.",
        "NCCL error in",
        "NCCL Error {:number}",
        "nccl{:System|Internal|UnhandledCuda}Error",
        "ncclInvalidUsage",
    ),
    _echo(
        "log.build-stopped",
        "The build stopped after its first error.",
        "'ninja', '-v'...returned non-zero",
        "build stopped: subcommand failed",
        "subprocess-exited-with-error",
        "metadata-generation-failed",
        "Failed building wheel for",
    ),
    _echo(
        "log.aborted",
        "A process aborted.",
        "terminate called {:after throwing|without}",
        "Aborted {:\\s*}(core dumped)",
    ),
    _unexplained(
        "log.stopped",
        "The job was stopped from outside[: {reason}].",
        "CANCELLED AT {} DUE TO {reason:[A-Z ]*[A-Z]}",
        "Received {:1|Signals.SIGHUP} death signal",
        "SignalException: Process {:number} got signal: 1{:$}",
        "PBS: job killed: {reason:walltime}",
    ),
    _echo(
        "log.cancelled",
        "The job was cancelled.",
        "CANCELLED AT {} ***",
        "SignalException: Process {:number} got signal",
    ),
    _echo(
        "log.peer-lost",
        "A process lost its pipe to a process that had stopped.",
        "EOFError",
        when=[beneath("multiprocessing/", last=1)],
    ),
    _unexplained(
        "log.not-started",
        "The job did not start: {error}",
        "Unable to allocate resources: {error:.*}",
        "Batch job submission failed: {error:.*}",
        "Error response from daemon: {error:.*}",
        "error while loading shared libraries: {error:.*}",
    ),
    _unexplained(
        "log.crash",
        "A process crashed[: {reason}].",
        "Segmentation fault",
        "return code = -11{:\\b}",
        "exitcode{: *}: -11{:\\b}",
        "Fatal Python error: {reason:(?!Abort|Bus|Illegal).*}",
        "double free or corruption",
    ),
    _unexplained("log.usage", "A program rejects its arguments: {error}", "{:\\.py}: error: {error:.*}"),
    _unexplained("log.pip", "pip failed: {error}", "ERROR: {error:(?:Could not|No matching|Cannot install).*}"),
    _harmless(
        "log.cuda-minor-differs",
        "nvcc and torch have different CUDA versions, and DeepSpeed accepted the difference.",
        "but since the APIs are compatible",
        "Allowing this combination of CUDA",
        "has a minor version mismatch with the version",
    ),
    _harmless(
        "log.optional-op",
        "DeepSpeed tested for optional ops that the job did not ask for.",
        "async_io requires the dev libaio",
        "cannot find -l{:aio|cufile}",
        "libcufile.so: undefined reference",
        "cannot open {:input |}file '{:aio|cufile}.lib'",
        "Please specify the CUTLASS repo",
        "sparse_attn requires a torch version",
        "using untested triton version",
        "Unable to import torch, pre-compiling ops will be disabled",
    ),
    _harmless(
        "log.nfs-cleanup", "A temporary folder on NFS could not be removed at exit.", "Device or resource busy: '.nfs"
    ),
    _harmless("log.no-hostfile", "There is no hostfile, which is normal on one node.", "Unable to find hostfile"),
    _harmless(
        "log.overflow", "fp16 loss scaling skipped steps, which is normal while it adjusts the scale.", "OVERFLOW! Rank"
    ),
    _harmless(
        "log.triton-cache",
        "triton's autotune cache caused a warning. Results are not affected.",
        "/autotune{:'?}: No such file",
        "matmul_ext_update_autotune_table",
        "cache directory for DeepSpeed Triton autotune",
    ),
    _harmless(
        "log.tensorflow",
        "TensorFlow printed warnings when it was imported. The job does not train with TensorFlow.",
        "Unable to register cu{:DNN|FFT|BLAS} factory",
        "TF-TRT Warning",
        "Could not load dynamic library",
        "'MessageFactory' object has no attribute 'GetPrototype'",
    ),
    _harmless(
        "log.socket-retry",
        "c10d tried another address, or waited for the master to start.",
        "Address family not supported by protocol",
        "hostname of the client socket cannot be retrieved",
        "client socket has failed to connect to...(errno: {:99|111} ",
    ),
    _harmless(
        "log.no-cleanup",
        "The script ended without closing its process group.",
        "destroy_process_group() was not called",
    ),
    _harmless(
        "log.old-kernel",
        "accelerate warns about every Linux kernel older than 5.5.",
        "which is below the recommended minimum of 5.5",
    ),
]

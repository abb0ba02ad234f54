"""Ops, and the caches that they are built in."""

from dsdoctor.symptoms import Weight, anywhere, beneath, either, later, near, perhaps, symptom, unless

_OP = r"{op:\w*?(?:adam|adagrad|lion|lamb|async_io|utils|transformer\w*?|quantizer|comm|attn|_ops|_inference|_glu|_ltd|_collective|pin_memory|gds|\bdc)}"
_DAMAGE = (
    "file too short",
    "invalid ELF header",
    "ELF load command",
    "wrong ELF class",
    "cannot read file data",
    "object file has no",
    "cannot open shared object file: Permission denied",
)
_LOADS_AN_OP = beneath(r"op_builder/builder\.py in (jit_)?load:|/probes/trial\.py")
_BUILD_FAILED = near("FAILED: ", before=200, after=0)
_CACHED = r"{folder:(?<![\w/.])/\S*/}" + _OP + ".so"
_PREBUILT = r"deepspeed/ops/{:[\w/]*?}{op:[a-z_]+}_op.{:\S*}"
_TORCH_SYMBOL = r": undefined symbol: {:_Z\w*?(?:3c10|2at|5torch|6caffe2|8pybind11)|_?Py|THP}"
_UNWRITABLE = "{:Read-only file system|Permission denied}"
_BUILDING = ("Building extension module", "Emitting ninja build")
_BUILT = ("Loading extension module", "Time to load ")
_NEEDS_THE_CACHE = either(
    beneath(r"cpp_extension\.py in (_get_build_directory|_jit_compile)|file_baton\.py"),
    beneath(r"op_builder/builder\.py in jit_load"),
)

SYMPTOMS = [
    symptom(
        "ops.stale-lock",
        "The job waited on a lock[ in {root}] that no build released.",
        "KeyboardInterrupt",
        "SignalException",
        when=[
            beneath(r"file_baton\.py in wait"),
            perhaps(anywhere("Using {root} as PyTorch extensions root")),
            unless(anywhere("Building extension module")),
        ],
    ),
    symptom(
        "ops.stale-lock",
        "The log ends where torch takes its lock in {root}. If the job hangs there, the usual cause is a stale lock from a killed build.",
        "Using {root} as PyTorch extensions root",
        when=[
            unless(later(*_BUILT, "No modifications detected", "FAILED: ")),
            unless(near(*_BUILDING, before=3, after=None)),
            # The lock is not stale while a build is running, however many ranks wait for it.
            either(unless(anywhere(*_BUILDING)), near(*_BUILT, before=None, after=0)),
            unless(later("{:(?i:loss)}{:['\"]?}{: ?[:=] ?}{:\\d+\\.\\d}...epoch", "exits successfully")),
        ],
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "ops.cache-not-writable",
        "The job cannot write to torch's op cache, at {folder}.",
        "[Errno {:13|30}] " + _UNWRITABLE + ": '{folder:quoted}'",
        when=[_NEEDS_THE_CACHE],
        variable="TORCH_EXTENSIONS_DIR",
    ),
    symptom(
        "ops.cache-not-writable",
        "The job cannot write to torch's op cache, at {folder}.",
        "[Errno {:13|30}] " + _UNWRITABLE + ": '{folder:[^']*torch_extensions[^']*}'",
        variable="TORCH_EXTENSIONS_DIR",
    ),
    symptom(
        "ops.cache-not-writable",
        "The job cannot write to triton's cache, at {folder}.",
        "[Errno {:13|30}] " + _UNWRITABLE + ": '{folder:[^']*\\.triton[^']*}'",
        variable="TRITON_CACHE_DIR",
    ),
    symptom(
        "ops.cache-not-writable",
        "The job cannot write to triton's cache, at {folder}.",
        "[Errno {:13|30}] " + _UNWRITABLE + ": '{folder:quoted}'",
        when=[beneath(r"triton/(matmul_ext|runtime/cache)\.py")],
        variable="TRITON_CACHE_DIR",
    ),
    symptom(
        "ops.cache-noexec",
        "The file system of {folder} does not allow loading libraries.",
        _CACHED + ": failed to map segment",
        variable="TORCH_EXTENSIONS_DIR",
    ),
    symptom(
        "ops.built-for-other-torch",
        "The prebuilt ops were built for another torch[: they need {what} {built}, but {now} is installed].",
        "Install {what:torch|CUDA|HIP} version={built:version}, Runtime {:\\w+} version={now:version}",
        "version mismatch! DeepSpeed ops were compiled",
        source="prebuilt",
    ),
    symptom(
        "ops.built-for-other-torch",
        "The prebuilt {op} was built for another torch.",
        _PREBUILT + _TORCH_SYMBOL,
        source="prebuilt",
    ),
    symptom(
        "ops.built-for-other-torch",
        "The {op} that is cached in {folder} was built for another torch.",
        _CACHED + _TORCH_SYMBOL,
        source="cached",
    ),
    symptom(
        "ops.library-damaged",
        "The {op} that is cached in {folder} is damaged.",
        *(f"{_CACHED}: {damage}" for damage in _DAMAGE),
        source="cached",
    ),
    symptom(
        "ops.library-damaged",
        "The prebuilt {op} is damaged or missing.",
        *(f"{_PREBUILT}: {damage}" for damage in _DAMAGE),
        r"No module named 'deepspeed.ops.{:[\w.]*?}{op:[a-z_]+}_op'",
        source="prebuilt",
    ),
    symptom(
        "ops.library-damaged",
        "An op's library is damaged: it does not contain the op.",
        "dynamic module does not define module export function",
        when=[_LOADS_AN_OP],
    ),
    symptom(
        "ops.built-for-other-torch",
        "An op was built for another Python.",
        "Python version mismatch: module was compiled for",
        when=[_LOADS_AN_OP],
    ),
    symptom(
        "ops.libaio-missing",
        "async_io cannot be built, because libaio's development files (libaio.h and libaio.so) are missing.",
        "Unable to JIT load the async_io op due to it not",
        "Unable to pre-compile async_io",
        "fatal error: libaio.h",
    ),
    symptom(
        "ops.libaio-missing",
        "libaio is not found when async_io is linked or loaded.",
        "libaio.so{:[.\\w]*}: cannot open shared object",
    ),
    symptom(
        "ops.libaio-missing",
        "The linker cannot find libaio.so for async_io.",
        "cannot find -laio",
        when=[near("FAILED: ...async_io", before=3, after=0)],
    ),
    symptom(
        "ops.sparse-attn-unsupported",
        "The job asks for sparse_attn, which needs torch 1.x and triton 1.0.0.",
        "Unable to pre-compile sparse_attn",
        "Unable to JIT load the sparse_attn op due to it not",
    ),
    symptom(
        "ops.incompatible",
        "DeepSpeed reports that {op} is not compatible with the job's machine.",
        "Unable to JIT load the {op} op due to it not",
        "Unable to pre-compile {op:\\w+}{:$}",
        weight=Weight.GENERAL,
    ),
    symptom(
        "ops.not-supported",
        "DeepSpeed does not have this op for the accelerator in use.",
        "This op had not been implemented on",
        weight=Weight.GENERAL,
    ),
    symptom(
        "ops.library-missing",
        "An op needs {library}, which is not included in DeepSpeed.",
        r"fatal error: {library:nccl\.h|oneapi/\S+?|cutlass/\S+?}: No such file",
        "No module named '{library:dskernels}'",
    ),
    symptom(
        "ops.library-missing",
        "The op deepspeed_ccl_comm needs oneCCL, and CCL_ROOT is not set.",
        "Didn't find CCL_ROOT",
        library="CCL_ROOT",
    ),
    symptom(
        "ops.library-missing",
        "An op needs {library}, which is not included in DeepSpeed.",
        "CUTLASS",
        when=[beneath(r"op_builder/evoformer_attn\.py", last=1)],
        library="CUTLASS",
    ),
    symptom(
        "ops.library-missing",
        "An op includes the header {header}, which the compiler cannot find.",
        r"fatal error: {:'?}{header:(?!torch/|ATen/|c10/|pybind11/)[\w./+-]+\.h(?:pp)?}{:: No such file|' file not found|: Permission denied}",
        when=[_BUILD_FAILED],
        weight=Weight.GENERAL,
    ),
    symptom(
        "ops.library-missing",
        "An op links with -l{library}, which the linker cannot find.",
        r"cannot find -l{library:(?!c10|torch)[\w+.-]+}",
        when=[near("FAILED: ", before=4, after=0)],
        weight=Weight.GENERAL,
    ),
    symptom(
        "ops.library-missing",
        "An op needs {library}, which the loader cannot find.",
        r"{library:(?<![\w/.])lib[\w.+-]+}: cannot open shared object file",
        when=[_LOADS_AN_OP],
        weight=Weight.GENERAL,
        at_load="yes",
    ),
    symptom(
        "ops.illegal-instruction",
        "A rank crashed with SIGILL: it ran code that was built for another CPU, most likely a CPU op.",
        "exits with return code = -4{:\\b}",
        "exitcode{: *}: -4{:\\b}",
        "Illegal instruction",
        "Signals.SIGILL",
        "Signal 4 (SIGILL)",
        when=[perhaps(anywhere("Using {root} as PyTorch extensions root"))],
        weight=Weight.SIGN,
    ),
    symptom(
        "ops.build-failed",
        "The compiler stopped with an error that dsdoctor does not know: {error}",
        r"{:\w\.\w+(?::\d+:\d+|\(\d+\)):\s*(?:fatal |catastrophic )?}error: {error:.*}",
        r"{:nvcc }fatal {: *}: {error:.*}",
        r"{:(?:\+\+|gcc|cc1plus): (?:fatal )?}error: {error:.*}",
        when=[_BUILD_FAILED],
        weight=Weight.UNEXPLAINED,
    ),
    symptom(
        "ops.build-failed",
        "The linker cannot find {error}",
        "{:ld: }cannot find {error:.*}",
        when=[near("FAILED: ", before=4, after=0)],
        weight=Weight.UNEXPLAINED,
    ),
    symptom(
        "ops.build-failed-elsewhere",
        "{op} did not build, and the compiler's error is not in this log. Look in the log of the rank that compiled the op.",
        _CACHED + ": cannot open shared object file",
        "Error building extension '{op:quoted}'",
        "No module named '{op:cpu_adam|fused_adam|cpu_adagrad|fused_lamb|async_io|transformer_inference}'",
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "ops.build-failed-elsewhere",
        "A CPU optimizer's op did not build or load, and the reason is not in this log.",
        "object has no attribute 'ds_opt_{:adam|adagrad|lion}'",
        weight=Weight.LAST_RESORT,
    ),
]

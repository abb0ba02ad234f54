"""Installing and importing packages."""

from dsdoctor.symptoms import Weight, anywhere, beneath, either, in_users_code, near, perhaps, symptom, unless

_IN_DEEPSPEED = beneath(r"(-packages|DeepSpeed)/deepspeed/|/op_builder/")
_FROM_DEEPSPEED = beneath(r"(-packages|DeepSpeed)/deepspeed/|/op_builder/", last=2)
_NOT_THE_USERS = unless(in_users_code)
_ON_WINDOWS = either(
    beneath(r"^[A-Za-z]:/"),
    anywhere("\\Users\\", "\\site-packages", "LNK1181", "\\AppData\\", "\\setup.py", "Visual Studio", "win_amd64"),
)
_HEADERS_OF_OTHERS = (
    "cu|nv|nccl|libaio|oneapi|omp|Python|torch/|ATen/|c10/|thrust/|crt/|mma|library_|device_|driver_|vector_|cooperative_"
)
_REMOVED_FROM_TORCH = "log|logger|_get_socket_with_port|inf|string_classes|container_abcs"

SYMPTOMS = [
    symptom(
        "install.windows-build",
        "On Windows, pip builds every op of DeepSpeed, including those that exist only for Linux.",
        "Unable to pre-compile ",
        when=[_ON_WINDOWS, perhaps(anywhere("DS_BUILD_OPS=1"))],
    ),
    symptom(
        "install.torch-not-visible",
        "pip was asked to build ops, but the build cannot import torch: build isolation hides it, or it is not installed.",
        "Unable to pre-compile ops without torch",
        "Unable to pre-compile {op:\\w+}, please first install torch",
    ),
    symptom(
        "install.torch-not-visible",
        "DeepSpeed's setup.py cannot import torch: build isolation hides it, or it is not installed.",
        "No module named 'torch'",
        when=[beneath(r"pip-build-env|/build_meta\.py|/setup\.py")],
    ),
    symptom("torch.missing", "torch is not installed for the job's interpreter.", "No module named 'torch'"),
    symptom(
        "deps.deepspeed-missing",
        "DeepSpeed is not installed for the job's interpreter.",
        "No module named {:'?}deepspeed{:'|$}",
        "DeepSpeed is not installed",
        "requires deepspeed: 'pip install deepspeed",
        "No package metadata was found for {:(?:The ')?}deepspeed",
    ),
    symptom(
        "deps.package-missing",
        "The module {package} is not installed[, and {by} imports it].",
        "No module named '{package:[a-zA-Z]\\w*}'",
        when=[
            beneath(
                r"(?:-packages/(?P<by>deepspeed|torch)/|/deepspeed_\w+/)\S* in (<module>|\w+: (from|import) )", last=1
            )
        ],
        weight=Weight.GENERAL,
    ),
    symptom(
        "python.module-shadowed",
        "A file of the project is named {package}.py, and Python finds it before the package.",
        "'{package:deepspeed|torch|accelerate|transformers}' is not a package",
    ),
    symptom(
        "python.module-shadowed",
        "A file or folder of the project hides the package {package}.",
        "partially initialized module '{package:deepspeed|accelerate}'",
        when=[beneath(r"^(?!.*-packages)(?P<path>.*(deepspeed|accelerate)\.py) in <module>")],
    ),
    symptom(
        "python.broken",
        "The interpreter lacks part of itself[: its module {module}].",
        "No module named '{module:encodings|_ctypes|_ssl|_lzma|_bz2|_sqlite3}'",
        "error while loading shared libraries: libpython",
        "python{:[\\d.]*}: bad interpreter",
    ),
    symptom(
        "python.version-unsupported",
        "This DeepSpeed does not run on this version of Python.",
        "'type' object is not subscriptable",
        "unsupported operand type(s) for |: ",
        "SyntaxError",
        when=[beneath(r"-packages/deepspeed/", last=1), unless(near("null bytes", before=0, after=0))],
    ),
    symptom(
        "torch.too-new",
        "This DeepSpeed imports a private name that this torch no longer has[: {name}].",
        "No module named '{name:torch\\._six}'",
        "cannot import name '{name:" + _REMOVED_FROM_TORCH + "}' from 'torch.{:_six|distributed}",
        when=[either(_FROM_DEEPSPEED, unless(beneath(".")))],
    ),
    symptom(
        "torch.too-new",
        "torch needs C++{standard}, and this DeepSpeed compiles as an older standard.",
        "C++{standard:17} or later compatible compiler is required",
        "You need C++{standard:17} to compile PyTorch",
        when=[anywhere("-std=c++14")],
    ),
    symptom(
        "torch.too-new",
        "torch needs C++{standard}, and this DeepSpeed compiles as an older standard.",
        "C++{standard:20} or later compatible compiler is required",
        "You need C++{standard:20} to compile PyTorch",
        when=[anywhere("-std=c++17")],
    ),
    symptom(
        "torch.too-old",
        "This DeepSpeed uses {name}, which is newer than the installed torch.",
        "module 'torch{:[\\w.]*}' has no attribute '{name:quoted}'",
        "cannot import name '{name:(?!(?:" + _REMOVED_FROM_TORCH + ")')\\w+}' from 'torch{:['.]}",
        "No module named '{name:torch\\.(?!_six)[\\w.]+}'",
        when=[_FROM_DEEPSPEED, _NOT_THE_USERS],
        weight=Weight.GENERAL,
    ),
    symptom(
        "torch.too-old",
        "The job uses {name}, which is newer than the installed torch.",
        "module 'torch.{:compiler|library|amp}' has no attribute '{name:is_compiling|custom_op|register_fake|custom_fwd}'",
    ),
    symptom(
        "torch.too-old",
        "This DeepSpeed declares an op in a way that the installed torch does not know yet.",
        "infer_schema(func)...has unsupported type",
        when=[_IN_DEEPSPEED],
    ),
    symptom(
        "torch.cpu-only-build",
        "The installed torch is built without {what}.",
        "Torch not compiled with {what:CUDA} enabled",
        "Distributed package doesn't have {what:NCCL} built in",
        "module 'torch._C' has no attribute '_{what:cuda}_",
        "cannot find -l{:c10|torch}_{what:cuda}",
        explains=["accelerator.no-gpu", "config.bf16-unsupported"],
    ),
    symptom(
        "torch.backend-missing",
        "torch is built without the {backend} backend.",
        "Distributed package doesn't have {backend:MPI|GLOO|Gloo|XCCL} built in",
    ),
    symptom(
        "torch.cuda-libs-shadowed",
        "The loader found another copy of a CUDA library before torch's own, and it lacks {symbol}.",
        r"undefined symbol: {symbol:(?:__nvJitLink|cublas|cudnn|nccl|cusparse|cupti|cuda[A-Z]|nvrtc|_ZN\d+cudnn)\w*}",
        r"symbol {symbol}{:,?} version lib{:cublas|cudnn|nvJitLink|cudart}...not defined in file",
        variable="LD_LIBRARY_PATH",
    ),
    symptom(
        "torch.cuda-libs-shadowed",
        "The loader found another cuDNN before torch's own.",
        "cuDNN version incompatibility",
        variable="LD_LIBRARY_PATH",
    ),
    symptom(
        "deps.pydantic-mismatch",
        "This DeepSpeed needs pydantic 1, and pydantic 2 is installed.",
        "'FieldInfo' object has no attribute '{:required|field_info}'",
        pydantic="2",
    ),
    symptom(
        "deps.pydantic-mismatch",
        "This DeepSpeed needs pydantic 1, and pydantic 2 is installed.",
        "PydanticUserError",
        "PydanticImportError",
        "PydanticSchemaGenerationError",
        when=[_IN_DEEPSPEED],
        pydantic="2",
    ),
    symptom(
        "deps.pydantic-mismatch",
        "The job imports {name} from pydantic 2, and pydantic 1 is installed.",
        "cannot import name '{name:field_validator|model_validator|field_serializer|ConfigDict}' from 'pydantic",
        pydantic="1",
    ),
    symptom(
        "deps.numpy-2",
        "numpy 2 is installed, and a package of the job was made for numpy 1.",
        "cannot import name 'BUFSIZE' from 'numpy",
        "Numpy is not available",
        "was removed in the NumPy 2.0 release",
        "numpy.dtype size changed",
        "numpy.core.multiarray failed to import",
        "Could not infer dtype of numpy.{:float|int}",
    ),
    symptom(
        "deps.numpy-2",
        "numpy 2 is installed, and a package of the job was compiled for numpy 1.",
        "compiled using NumPy 1.x cannot be run in",
        "_ARRAY_API not found",
        weight=Weight.LAST_RESORT,
    ),
    symptom(
        "deps.setuptools-mismatch",
        "setuptools is too new for this torch.",
        "cannot import name 'packaging' from 'pkg_resources'",
        too_new="yes",
    ),
    symptom(
        "deps.setuptools-mismatch",
        "The job needs {module}, from a setuptools that is missing or too new.",
        "No module named '{module:pkg_resources}'",
        too_new="yes",
    ),
    symptom(
        "deps.setuptools-mismatch",
        "setuptools is missing or broken, and the job needs its {module}.",
        "No module named '{module:distutils|setuptools}{:['.]}",
        "module '{module:distutils}' has no attribute",
    ),
    symptom(
        "deps.triton-no-driver",
        "triton finds no GPU while DeepSpeed is imported, and raises.",
        "0 active drivers",
    ),
    symptom(
        "deps.triton-no-driver",
        "Because triton is installed, DeepSpeed asks for a GPU as it is imported, and none is visible.",
        "Found no NVIDIA driver",
        "No CUDA GPUs are available",
        when=[beneath(r" in is_triton_supported:")],
        asks_torch="yes",
    ),
    symptom(
        "deps.zero-on-gloo",
        "This DeepSpeed fails the first step of ZeRO-1 or ZeRO-2 on several CPU ranks.",
        "Output 0 of Split{:\\w*} is a view and is being modified inplace",
        when=[beneath(r" in all_gather_into_tensor_dp_groups:")],
    ),
    symptom(
        "deps.triton-mismatch",
        "The installed triton is not the one that the job's packages were made for.",
        "from 'triton{:['.]}",
        "module 'triton{:[\\w.]*}' has no attribute",
        "No module named 'triton.",
        when=[_NOT_THE_USERS],
        weight=Weight.GENERAL,
    ),
    symptom(
        "deps.torchvision-mismatch",
        "torchvision was built for another torch.",
        "operator torchvision::{} does not exist",
        "partially initialized module 'torchvision'",
        "PyTorch and torchvision were compiled with different CUDA",
        package="torchvision",
    ),
    symptom(
        "deps.torchvision-mismatch",
        "torchaudio was built for another torch.",
        "libtorchaudio.so: undefined symbol",
        "PyTorch and TorchAudio were compiled with different CUDA",
        package="torchaudio",
    ),
    symptom(
        "deps.ipex-mismatch",
        "Intel's extension was built for another torch.",
        "Extension for PyTorch* needs to work with PyTorch",
        package="intel_extension_for_pytorch",
    ),
    symptom(
        "deps.ipex-mismatch",
        "Intel's extension was built for another torch.",
        "module 'os' has no attribute 'exit'",  # Some releases try to exit this way after their version test.
        when=[beneath(r"/intel_extension_for_pytorch/__init__\.py", last=1)],
        package="intel_extension_for_pytorch",
    ),
    symptom(
        "deps.hf-version-skew",
        "The training framework needs {requirement}[, and found {found}].",
        "{requirement:(?<!\\S)[\\w-]+[<>=!~]\\S*} is required for a normal functioning of this module, but found {:[\\w-]+}=={found:version}",
        "{requirement:(?<!\\S)[\\w-]+[<>=!~]\\S*} is required for a normal functioning",
        "requires '{requirement:accelerate>=[\\d.]+}'",
    ),
    symptom(
        "deps.hf-version-skew",
        "accelerate needs DeepSpeed {floor} or later.",
        "DeepSpeed version must be >= {floor:version}",
    ),
    symptom(
        "deps.hf-version-skew",
        "The job imports transformers.deepspeed, which transformers 4.46 moved to transformers.integrations.deepspeed.",
        "No module named 'transformers.deepspeed'",
        "cannot import name 'deepspeed' from 'transformers'",
        "module{: '?}transformers{:'?} has no attribute{: '?}deepspeed",
        moved="yes",
    ),
    symptom(
        "deps.hf-version-skew",
        "transformers and accelerate are of releases that do not go together.",
        "got an unexpected keyword argument '{:dispatch_batches|use_seedable_sampler|keep_torch_compile}'",
        "cannot import name '{}' from 'accelerate{:['.]}",
        when=[_NOT_THE_USERS],
        requirement="transformers[torch]",
        weight=Weight.GENERAL,
    ),
    symptom(
        "deps.no-sync-conflict",
        "The training loop calls no_sync, which DeepSpeed refuses from 0.16 under ZeRO 2 and 3.",
        "no_sync context manager is incompatible",
    ),
    symptom(
        "deps.install-damaged",
        "The installation of torch lacks {file}.",
        r"fatal error: {file:(?:torch|ATen|c10|pybind11)/\S+?}: No such file",
        r"{file:lib(?:torch_global_deps|torch_cpu|torch_python)\.so}: cannot open shared object",
        package="torch",
        weight=Weight.GENERAL,
    ),
    symptom(
        "deps.install-damaged",
        "The installation of DeepSpeed lacks its source files.",
        "deepspeed/ops/csrc/{}', needed by ...missing and no known rule",
        "No such file or directory: '{:[^']*}deepspeed/ops/csrc/",
        r"deepspeed/ops/csrc/{:\S+\.(?:cpp|cu)}: No such file",
        package="deepspeed",
    ),
    symptom(
        "deps.install-damaged",
        "The installation of DeepSpeed lacks its file {file}.",
        r"deepspeed/ops/csrc/{:\S+} fatal error: {:'?}{file:(?!" + _HEADERS_OF_OTHERS + r")[\w./]+\.h}",
        when=[unless(near("#include <", before=0, after=2))],
        package="deepspeed",
    ),
    symptom(
        "deps.install-damaged",
        "The installation of torch lacks its library {file}.",
        r"cannot find -l{file:(?:c10|torch)(?!_cuda)\w*}",
        package="torch",
    ),
    symptom(
        "deps.install-damaged",
        "A file of an installed package is missing or damaged.",
        "{:\\.so\\S*}: cannot open shared object file",
        "{:\\.so\\S*}: file too short",
        "{:\\.so\\S*}: invalid ELF header",
        "cannot contain null bytes",
        "The installed pydantic-core version",
        when=[
            beneath(
                r"-packages/(?:torch|numpy|pydantic\w*)/\S* in (?:<module>|_load|_ensure)|-packages/deepspeed/(?!ops/)\S* in <module>",
                last=1,
            )
        ],
        weight=Weight.GENERAL,
    ),
]

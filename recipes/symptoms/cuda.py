"""The CUDA toolkit."""

from dsdoctor.symptoms import Weight, anywhere, beneath, near, perhaps, symptom, unless

_AT_IMPORT = perhaps(beneath(r"deepspeed/(?P<at_import>git_version_info)\.py"))
_HEADER = r"{header:(?:cu(?!tlass|stom|rl|rses)|nv(?!me)|thrust/|crt/|library_types|driver_|device_|vector_|mma\.|cooperative_)[\w./]*}"

SYMPTOMS = [
    symptom(
        "cuda.version-mismatch",
        "nvcc is CUDA {nvcc}, but torch was built for CUDA {torch_cuda}.",
        "Installed CUDA version {nvcc:version} does not match the version torch was compiled with {torch_cuda:version}{:(?![.\\d]|\\s*b)}",
        "The detected CUDA version ({nvcc:version}) mismatches the version that was used to compile PyTorch ({torch_cuda:version})",
        when=[unless(near("the APIs are compatible", "DS_SKIP_CUDA_CHECK=1", before=0, after=1))],
    ),
    symptom(
        "cuda.version-mismatch",
        "nvcc is CUDA {nvcc}, but torch was built for CUDA {torch_cuda}.",
        "CUDA version {nvcc:version} does not match the version torch was compiled with {torch_cuda:version}, unable",
    ),
    symptom(
        "cuda.version-mismatch",
        "nvcc is too old for the C++{standard} that torch needs.",
        "Value 'c++{standard:number}' is not defined for option 'std'",
    ),
    symptom(
        "cuda.version-mismatch",
        "DeepSpeed found no nvcc that matches torch, and built an op without its CUDA part.",
        "cuda is missing or is incompatible with installed torch",
        weight=Weight.HARMLESS,
        explains=["log.op-lacks-cuda"],
    ),
    symptom(
        "log.op-lacks-cuda",
        "An op was used on the GPU, but was built without its CUDA part.",
        "module '{:fused_adam|cpu_adam|fused_lamb}' has no attribute",
        weight=Weight.UNEXPLAINED,
    ),
    symptom(
        "cuda.toolkit-missing",
        "There is no CUDA toolkit: CUDA_HOME is not set, and no nvcc was found.",
        "CUDA_HOME does not exist",
        "CUDA_HOME environment variable is not set",
        "No such file or directory: 'nvcc'",
        "nvcc: {:command |}not found",
        when=[_AT_IMPORT, unless(near("/bin/nvcc: not found", before=0, after=0))],
    ),
    symptom(
        "cuda.home-wrong",
        "CUDA_HOME is {home}, which has no working bin/nvcc.",
        "{:No such file or directory|Not a directory|Permission denied}: '{home:quoted}/bin/nvcc'",
        "Unable to run {home}/bin/nvcc",
        "{:(?<!\\S)}{home}/bin/nvcc: {:not found|No such file}",
        when=[_AT_IMPORT],
    ),
    symptom(
        "cuda.headers-missing",
        "The CUDA toolkit has no header {header}.",
        "fatal error: " + _HEADER + ": No such file",
        "fatal error: '" + _HEADER + "' file not found",
        'cannot open source file "' + _HEADER + '"',
    ),
    symptom(
        "cuda.libs-not-linkable",
        "The linker cannot find the CUDA library lib{library}.so.",
        "cannot find -l{library:cu(?!file|tlass|rl|rses|ps)\\w+|nv\\w+}",
        "unable to find library -l{library:cu(?!file)\\w+}",
        when=[perhaps(anywhere("{:(?<!\\S)}{home}/bin/nvcc ", " -L{home}/lib64 "))],
    ),
    symptom(
        "cuda.libs-not-linkable",
        "The linker cannot find the CUDA library lib{library}.so.",
        "cannot find -l{library:cufile}",
        when=[near("FAILED: ...gds", before=3, after=0)],
    ),
    symptom(
        "cuda.toolkit-incomplete",
        "The CUDA toolkit has nvcc, but not its {tool}.",
        r"{tool:cicc|ptxas|fatbinary|cudafe\+\+}: {:command |}not found",
        "{tool:libdevice}{} ...not found",
    ),
    symptom(
        "cuda.toolkit-incomplete",
        "The CUDA toolkit mixes parts of different versions.",
        "Unsupported .version",
        "CUDA compiler and CUDA toolkit headers are incompatible",
    ),
    symptom(
        "cuda.arch-unsupported",
        "nvcc cannot compile for compute_{architecture}.",
        "Unsupported gpu architecture '{:compute|sm}_{architecture:\\d\\d+}{:[af]?}'",
        "Value 'sm_{architecture:number}{:[af]?}' is not defined for option 'gpu-",
    ),
    symptom(
        "cuda.arch-unsupported",
        "This DeepSpeed misreads a two-digit compute capability as 'compute_{text}'.",
        "Unsupported gpu architecture '{:compute|sm}_{text:\\d\\.\\w*}'",
        garbled="yes",
    ),
    symptom(
        "cuda.arch-unsupported",
        "The op's builder does not know the GPU architecture[ {entry}].",
        "Unknown CUDA arch ({entry:[^)]*}) or GPU not supported",
        "Unsupported TORCH_CUDA_ARCH_LIST entry '{entry:quoted}'",
        "no compute capabilities remaining after filtering",
        listed="yes",
    ),
    symptom(
        "cuda.arch-list-missing",
        "There is no GPU architecture to compile for, because no GPU is visible.",
        "found no CUDA devices. Set TORCH_CUDA_ARCH_LIST",
    ),
    symptom(
        "cuda.arch-list-missing",
        "There is no GPU architecture to compile for, because no GPU is visible.",
        "list index out of range",
        when=[beneath(r" in (compute_capability_args|_get_cuda_arch_flags):", last=1)],
    ),
]

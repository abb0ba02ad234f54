"""The CUDA toolkit."""

from dsdoctor import actions
from dsdoctor._util.versions import between, major, major_minor, numbers
from dsdoctor.actions import AddToPath, SetVariable
from dsdoctor.findings import Proposal, manual, safe
from dsdoctor.knowledge import cuda, deepspeed
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import as_manual, unset
from .._fixes.packages import build_for_gpus, torch_for_gpus, upgrade_deepspeed
from .._fixes.precompiling import precompile
from .._fixes.toolchains import proved_toolchain, toolkit_from_conda, toolkit_routes, untried_toolkits

NAME_THE_GPUS = manual(
    "List only the GPUs that the job will use. 8.0 is an A100, and 9.0 is an H100",
    SetVariable("TORCH_CUDA_ARCH_LIST", "8.0;9.0"),
)


def _get_a_toolkit(situation: Situation) -> Fixes:
    yield from toolkit_routes(situation)
    if situation.details.at_import:
        yield upgrade_deepspeed(situation, "that imports without nvcc", deepspeed.IMPORTS_WITHOUT_NVCC_FROM)


@recipe("cuda.toolkit-missing")
def toolkit_missing(situation: Situation) -> Fixes:
    """No CUDA toolkit was found, and DeepSpeed needs one.

    DeepSpeed compiles CUDA ops with nvcc and the CUDA headers, and some releases run nvcc when they are imported. The
    driver and torch's wheels do not include a complete toolkit.
    """
    yield from _get_a_toolkit(situation)


@recipe("cuda.home-wrong")
def home_wrong(situation: Situation) -> Fixes:
    """The folder that torch uses as the CUDA toolkit has no working bin/nvcc.

    CUDA_HOME must be one folder, not a list. torch does not check it, so a value from another machine hides a good
    toolkit.
    """
    yield from _get_a_toolkit(situation)


@recipe("cuda.headers-missing")
def headers_missing(situation: Situation) -> Fixes:
    """The CUDA toolkit has nvcc, but lacks headers that the ops include.

    torch's headers include the headers of cuBLAS, cuSPARSE and other libraries. They are missing if only the compiler
    was installed.
    """
    yield from toolkit_routes(situation)


@recipe("cuda.toolkit-incomplete")
def toolkit_incomplete(situation: Situation) -> Fixes:
    """nvcc's helper programs, such as cicc and ptxas, are missing or belong to another CUDA version.

    This happens when a toolkit is assembled from separate conda or pip packages.
    """
    yield from toolkit_routes(situation)


@recipe("cuda.version-mismatch")
def version_mismatch(situation: Situation) -> Fixes:
    """The toolkit's nvcc does not have the CUDA version that torch was built for.

    DeepSpeed rejects a different major version, and older releases also reject a minor version that they do not list.
    The CUDA version that nvidia-smi shows is only the driver's limit, and does not matter here.
    """
    nvcc, torch_cuda = situation.nvcc, situation.torch_cuda
    if nvcc and major(nvcc) == major(torch_cuda):
        listed = (deepspeed.ACCEPTS_CUDA_FROM.get(major_minor(version)) for version in (nvcc, torch_cuda))
        floor = max((release or deepspeed.ACCEPTS_ANY_MINOR_FROM for release in listed), key=numbers)
        yield proved_toolchain(situation)
        yield upgrade_deepspeed(situation, f"that accepts nvcc {nvcc} with CUDA {torch_cuda}", floor)
        yield from untried_toolkits(situation)
    else:
        yield from toolkit_routes(situation)
        yield as_manual(torch_for_gpus(situation, cuda_major=major(nvcc)))


@recipe("cuda.libs-not-linkable")
def libs_not_linkable(situation: Situation) -> Fixes:
    """The linker cannot find one of the CUDA libraries, such as cuRAND, so an op does not build.

    The linker needs a file named lib*.so, with no version at the end. conda keeps those files outside lib64, where
    torch looks, and pip's wheels do not have them.
    """
    details, links = situation.details, f"{situation.data_dir}/cuda-links"
    name = f"lib{details.library or 'NAME'}.so"
    folders = [details.home or cuda.DEFAULT_HOME]
    if situation.site_packages:
        folders.append(f"{situation.site_packages}/nvidia")
    if details.library == "cuda":  # That one comes with the driver.
        folders += ["/usr/lib", "/usr/lib64"]
    link = actions.LinkLibrary(f"{links}/{name}", tuple(folders))
    yield proved_toolchain(situation)
    yield safe(f"Create a link named {name}, and add it to LIBRARY_PATH", link, AddToPath("LIBRARY_PATH", links))
    yield from untried_toolkits(situation)


def _torch_and_toolkit_for(situation: Situation, gpu: int) -> Proposal | None:
    build, torch = build_for_gpus(situation, [gpu]), torch_for_gpus(situation, [gpu])
    if build is None or torch is None:
        return None
    toolkit = toolkit_from_conda(situation, build.cuda)
    return manual(f"{torch.title}, and the matching toolkit", *torch.steps, *toolkit.steps)


@recipe("cuda.arch-unsupported")
def arch_unsupported(situation: Situation) -> Fixes:
    """The ops cannot be compiled for one of the requested GPU architectures.

    The toolkit is older than the GPU, or no longer supports it: CUDA 13 dropped all GPUs before Turing. Or
    TORCH_CUDA_ARCH_LIST is malformed, or an older DeepSpeed misreads a compute capability of 10.0 or more.
    """
    details, wanted = situation.details, situation.details.architecture
    if details.garbled:
        floor = deepspeed.READS_TWO_DIGIT_CAPABILITIES_FROM
        yield upgrade_deepspeed(situation, "that reads two-digit compute capabilities", floor)
        return
    is_listed = "TORCH_CUDA_ARCH_LIST" in situation.variables or details.listed
    if is_listed and situation.gpus and wanted not in situation.gpus:
        yield safe("Compile for this machine's GPUs", *unset("TORCH_CUDA_ARCH_LIST"))
    elif wanted and between(situation.torch_cuda, *cuda.toolkit_range(wanted)):
        yield from toolkit_routes(situation)
    elif wanted:
        yield _torch_and_toolkit_for(situation, wanted)
    elif not is_listed:
        yield as_manual(torch_for_gpus(situation))
    if is_listed:
        yield NAME_THE_GPUS


@recipe("cuda.arch-list-missing")
def arch_list_missing(situation: Situation) -> Fixes:
    """A CUDA op cannot be built, because nothing says which GPUs to build it for.

    The builder asks the visible GPUs, and a login node or an image build has none. TORCH_CUDA_ARCH_LIST can name the
    GPUs, but before 0.19.0, DeepSpeed uses that variable only for prebuilt ops.
    """
    if between(situation.version("deepspeed"), before=deepspeed.JIT_HONOURS_ARCH_LIST_FROM):
        listed = situation.variables.get("TORCH_CUDA_ARCH_LIST") or "8.0"
        yield precompile(situation, "Build the ops into DeepSpeed, for the GPUs in the list", listed)
    else:
        yield NAME_THE_GPUS

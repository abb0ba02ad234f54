"""The CUDA toolkit."""

import glob
from collections.abc import Iterator
from shlex import join, quote

from dsdoctor._util.versions import between, major, major_minor, numbers
from dsdoctor.actions import Command, Link
from dsdoctor.findings import Fix
from dsdoctor.knowledge import deepspeed
from dsdoctor.knowledge.cuda import DEFAULT_HOME, toolkit_range, torch_build
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import export, prepend, unset
from .._fixes.grades import by_choice, manual, safe
from .._fixes.packages import torch_for_gpus, upgrade_deepspeed
from .._fixes.precompiling import precompile
from .._fixes.toolchains import proved_toolchain, toolkit_from_conda, toolkit_routes, untried_toolkits


def _get_a_toolkit(here: Situation) -> Iterator[Fix | None]:
    yield from toolkit_routes(here)
    if here["at_import"]:
        yield upgrade_deepspeed(here, "that imports without nvcc", deepspeed.IMPORTS_WITHOUT_NVCC_FROM)


@recipe("cuda.toolkit-missing")
def toolkit_missing(here: Situation) -> Iterator[Fix | None]:
    """No CUDA toolkit was found, and DeepSpeed needs one.

    It compiles CUDA ops with nvcc and CUDA's headers, and some releases run nvcc as they are imported. The driver and
    torch's wheels do not include a whole toolkit.
    """
    yield from _get_a_toolkit(here)


@recipe("cuda.home-wrong")
def home_wrong(here: Situation) -> Iterator[Fix | None]:
    """The folder that torch takes for the CUDA toolkit has no working bin/nvcc.

    CUDA_HOME must be one folder, not a list. torch uses it without checking, so a value left over from another machine
    hides a good toolkit.
    """
    yield from _get_a_toolkit(here)


@recipe("cuda.headers-missing")
def headers_missing(here: Situation) -> Iterator[Fix | None]:
    """The CUDA toolkit has nvcc, but lacks headers that the ops include.

    torch's headers include those of cuBLAS, cuSPARSE and other libraries, which an installation of the compiler alone
    leaves out.
    """
    yield from toolkit_routes(here)


@recipe("cuda.toolkit-incomplete")
def toolkit_incomplete(here: Situation) -> Iterator[Fix | None]:
    """nvcc's helper programs, such as cicc and ptxas, are missing or come from another version of CUDA.

    This happens when a toolkit is put together from separate conda or pip packages.
    """
    yield from toolkit_routes(here)


@recipe("cuda.version-mismatch")
def version_mismatch(here: Situation) -> Iterator[Fix | None]:
    """The toolkit's nvcc is not of the CUDA version that torch was built for.

    DeepSpeed refuses another major version, and older releases refuse a minor version that they do not list. The
    version that nvidia-smi shows is the driver's limit, and plays no part.
    """
    if here.nvcc and major(here.nvcc) == major(here.torch_cuda):
        listed = (deepspeed.ACCEPTS_CUDA_FROM.get(major_minor(cuda)) for cuda in (here.nvcc, here.torch_cuda))
        floor = max((release or deepspeed.ACCEPTS_ANY_MINOR_FROM for release in listed), key=numbers)
        yield proved_toolchain(here)
        yield upgrade_deepspeed(here, f"that accepts nvcc {here.nvcc} beside CUDA {here.torch_cuda}", floor)
        yield from untried_toolkits(here)
    else:
        yield from toolkit_routes(here)
        yield by_choice(torch_for_gpus(here, cuda_major=major(here.nvcc)))


@recipe("cuda.libs-not-linkable")
def libs_not_linkable(here: Situation) -> Iterator[Fix | None]:
    """The linker cannot find one of CUDA's libraries, such as cuRAND, so an op does not build.

    It needs a lib*.so with no version after it. conda keeps those outside the lib64 in which torch looks, and pip's
    wheels have none.
    """
    folder, name = f"{here.data_dir}/cuda-links", f"lib{here.word('library')}.so"
    roots = [here["home"] or DEFAULT_HOME, f"{here.site_packages}/nvidia" if here.site_packages else ""]
    roots += ["/usr/lib", "/usr/lib64"] * (here["library"] == "cuda")  # That one is the driver's.
    places = join(root + "/" for root in roots if root)
    search = f"$(find {places} -name {quote(name + '*')} -not -path '*/stubs/*' 2>/dev/null | head -n 1)"
    yield proved_toolchain(here)
    patterns = tuple(f"{glob.escape(root)}/**/{name}*" for root in roots if root)
    link = Command(f'ln -sf "{search}" {quote(f"{folder}/{name}")}', Link(f"{folder}/{name}", patterns))
    making = Command(join(["mkdir", "-p", folder]))
    yield safe(f"Show the linker the real {name}", making, link, prepend("LIBRARY_PATH", folder))
    yield from untried_toolkits(here)


@recipe("cuda.arch-unsupported")
def arch_unsupported(here: Situation) -> Iterator[Fix | None]:
    """The ops cannot be compiled for a GPU architecture that was asked for.

    The toolkit is older than the GPU, or has dropped it, as CUDA 13 drops those before Turing. Or TORCH_CUDA_ARCH_LIST
    is malformed, or an older DeepSpeed misreads a capability of 10.0 or more.
    """
    if here["garbled"]:
        yield upgrade_deepspeed(here, "that reads two-digit capabilities", deepspeed.READS_TWO_DIGIT_CAPABILITIES_FROM)
        return
    wanted = int(here["architecture"] or 0)
    listed = "TORCH_CUDA_ARCH_LIST" in here.variables or here["listed"]
    if listed and here.gpus and wanted not in here.gpus:
        yield safe("Compile for the GPUs that are here", unset("TORCH_CUDA_ARCH_LIST"))
    elif wanted:
        added, dropped = toolkit_range(wanted)
        if between(here.torch_cuda, added, dropped):
            yield from toolkit_routes(here)
        elif torch := torch_for_gpus(here, [wanted]):
            toolkit = toolkit_from_conda(here, torch_build(here.version("torch"), here.driver_cuda, [wanted])[1])
            yield manual(f"{torch.title}, and that toolkit", *torch.commands, *toolkit.commands)
    elif not listed:
        yield by_choice(torch_for_gpus(here))
    if listed:
        yield manual(
            "Name only the GPUs that the job will use: 8.0 is A100, 9.0 H100", export("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
        )


@recipe("cuda.arch-list-missing")
def arch_list_missing(here: Situation) -> Iterator[Fix | None]:
    """A CUDA op cannot be built because nothing says which GPUs it is for.

    The builder asks the visible GPUs, and a login node or an image build has none. TORCH_CUDA_ARCH_LIST can name them,
    but before 0.19.0 DeepSpeed honours it only for prebuilt ops.
    """
    if not between(here.version("deepspeed"), before=deepspeed.JIT_HONOURS_ARCH_LIST_FROM):
        yield manual(
            "Name the GPUs that the job will use: 8.0 is A100, 9.0 H100", export("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
        )
    else:
        listed = here.variables.get("TORCH_CUDA_ARCH_LIST") or "8.0"
        yield precompile(here, "Build the ops into DeepSpeed, which does honour the list", listed)

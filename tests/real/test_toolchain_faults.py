"""Each test breaks the toolchain, shows that the real job fails, and then that dsdoctor says why."""

import glob
import os
import shutil
import subprocess

import pytest
import stacks

CPU_ADAM = ("--ops", "cpu_adam")


def conda_gcc(version, program="g++"):
    return str(next((stacks.ROOT / f"gcc{version}/bin").glob(f"*-conda-linux-gnu-{program}")))


def gcc_says(option):
    return subprocess.check_output(["/usr/bin/g++", option], text=True).strip()


def test_no_compiler(cpu):
    cpu.remove("/usr/bin/c++", "/usr/bin/g++")
    cpu.assert_job_fails(saying="c++: not found")
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("toolchain.cxx-missing", "c++")
    assert "g++-" in result.findings[0]["fixes"][0]["commands"][0]
    cpu.assert_first_fix_works(result, *CPU_ADAM)


def test_cxx_names_nothing(cpu):
    cpu.env["CXX"] = "/opt/gone/g++"
    cpu.assert_job_fails(saying="not found")
    result = cpu.check()
    result.assert_blocked_by("toolchain.cxx-missing", "/opt/gone/g++")
    cpu.assert_first_fix_works(result)


@pytest.mark.thorough
def test_cxx_names_nothing_on_the_2023_stack(old):
    old.env["CXX"] = "g++-99"
    old.assert_job_fails(saying="which")
    old.check(*CPU_ADAM).assert_blocked_by("toolchain.cxx-missing", "g++-99")


def test_gcc_without_its_cxx_part(cpu):
    cpu.remove(gcc_says("-print-prog-name=cc1plus"))
    cpu.assert_job_fails(saying="cc1plus")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.cxx-missing", "cc1plus")


@pytest.mark.thorough
def test_no_assembler(cpu):
    cpu.remove("/usr/bin/as", *glob.glob("/usr/bin/*-linux-gnu-as"))
    cpu.assert_job_fails(saying="cannot execute")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.linker-missing", "assembler")


@pytest.mark.thorough
def test_no_linker(cpu):
    cpu.warm_cache()
    (cpu.cache / "cpu_adam/cpu_adam.so").unlink()
    cpu.remove("/usr/bin/ld", *glob.glob("/usr/bin/*-linux-gnu-ld"))
    cpu.assert_job_fails(saying="cannot find")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.linker-missing", "linker")


def test_ninja_not_on_path(cpu):
    cpu.env["PATH"] = "/usr/bin:/bin"
    if os.path.exists("/usr/bin/ninja"):
        cpu.remove("/usr/bin/ninja")
    cpu.assert_job_fails(saying="ninja")
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("toolchain.ninja-missing", cpu.prefix / "bin")
    cpu.assert_first_fix_works(result, *CPU_ADAM)


def test_broken_ninja_with_a_warm_cache(cpu):
    cpu.warm_cache()
    cpu.put_first_on_path(os.path.dirname(cpu.script("ninja", "echo 'No module named ninja'; exit 1")))
    cpu.assert_job_fails(saying="ninja")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.ninja-missing", "does not run")


@pytest.mark.thorough
def test_ninja_package_missing_on_the_2023_stack(old):
    old.remove(old.site / "ninja")
    old.assert_job_fails(saying="ninja not being installed")
    old.check(*CPU_ADAM).assert_blocked_by("toolchain.ninja-missing", "package")


def test_no_python_header(cpu):
    cpu.remove(cpu.python_include() + "/Python.h")
    cpu.assert_job_fails(saying="Python.h")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.python-headers-missing", "Python.h")


@pytest.mark.thorough
def test_no_openmp_header(cpu):
    cpu.remove(gcc_says("-print-file-name=include/omp.h"))
    cpu.assert_job_fails(saying="omp.h")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.openmp-missing", "omp.h")


@pytest.mark.thorough
def test_no_c_library_headers(cpu):
    cpu.remove("/usr/include/features.h")
    cpu.assert_job_fails(saying="features.h")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.system-headers-missing", "features.h")


def test_gcc_too_old(cpu):
    cpu.env["CXX"] = conda_gcc(9)
    cpu.assert_job_fails(saying="-std=c++20")
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("toolchain.gcc-too-old", "gcc 9", "2.13")
    cpu.assert_first_fix_works(result, *CPU_ADAM)


def old_libstdcxx(lab):
    folder = lab.folder / "oldcxx"
    folder.mkdir()
    (folder / "libstdc++.so.6").symlink_to(stacks.ROOT / "gcc9/lib/libstdc++.so.6")
    lab.env["LD_LIBRARY_PATH"] = f"/opt/other:{folder}"
    return folder


def test_old_libstdcxx(cpu):
    folder = old_libstdcxx(cpu)
    cold = cpu.check(*CPU_ADAM)
    cold.assert_blocked_by("toolchain.libstdcxx-too-old", folder, "GLIBCXX_3.4.")
    cpu.warm_cache()
    cpu.assert_job_fails(saying="GLIBCXX_3.4.")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.libstdcxx-too-old", folder)
    cpu.assert_first_fix_works(cold, *CPU_ADAM)
    assert cpu.env["LD_LIBRARY_PATH"] == "/opt/other"
    cpu.assert_job_works()


@pytest.mark.thorough
def test_compiler_newer_than_the_systems_libstdcxx(cpu):
    cpu.env["CXX"] = conda_gcc(16)
    cpu.assert_job_fails(saying="not found (required by")
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("toolchain.libstdcxx-too-old", "gcc 16")
    cpu.apply(result.findings[0]["fixes"][-1])
    cpu.check(*CPU_ADAM).assert_ready()


def without_libaio(lab):
    lab.remove(*glob.glob("/usr/include/libaio.h"), *glob.glob("/usr/lib/*/libaio.*"))


def test_no_libaio(cpu):
    without_libaio(cpu)
    cpu.check(*CPU_ADAM).assert_ready()
    # load() does the same, after a minute's work on pin_memory.
    code = "from deepspeed.ops.op_builder import AsyncIOBuilder; AsyncIOBuilder().jit_load()"
    assert "not being compatible" in cpu.run([cpu.python, "-c", code]).stderr
    result = cpu.check("--ops", "async_io")
    result.assert_blocked_by("ops.libaio-missing")
    assert result.op("pin_memory")["works"]


@pytest.mark.thorough
def test_libaio_must_be_found_by_the_compiler_the_linker_and_the_loader(cpu):
    without_libaio(cpu)
    prefix = stacks.ROOT / "libaio"
    # DeepSpeed's own advice: its test then passes, and the build does not.
    cpu.env.update(CFLAGS=f"-I{prefix}/include", LDFLAGS=f"-L{prefix}/lib")
    cpu.check("--ops", "async_io").assert_blocked_by("ops.libaio-missing", "libaio.h")
    cpu.env.update(CPATH=f"{prefix}/include", LIBRARY_PATH=f"{prefix}/lib")
    cpu.check("--ops", "async_io").assert_blocked_by("ops.libaio-missing", "loaded")
    cpu.env.update(LD_LIBRARY_PATH=f"{prefix}/lib")
    cpu.check("--ops", "async_io").assert_ready()


@pytest.mark.thorough
def test_space_in_the_environments_path(cpu):
    link = cpu.folder / "my envs"
    link.symlink_to(cpu.prefix)
    cpu.python = str(link / "bin/python")
    cpu.assert_job_fails(saying="cannot find")
    cpu.check(*CPU_ADAM).assert_blocked_by("toolchain.path-unsafe", link)


def test_independent_faults_show_in_one_run(cpu):
    cpu.env.update(CXX="/gone/g++", PATH=os.path.dirname(cpu.script("ninja", "exit 1")) + ":/usr/bin:/bin")
    cpu.remove(cpu.python_include() + "/Python.h")
    (cpu.cache / "cpu_adam").mkdir(parents=True)
    (cpu.cache / "cpu_adam/lock").touch()
    cpu.assert_job_fails()
    assert sorted(cpu.check().ids("fail")) == [
        "ops.stale-lock",
        "toolchain.cxx-missing",
        "toolchain.ninja-missing",
        "toolchain.python-headers-missing",
    ]


@pytest.mark.thorough
def test_deep_finds_what_only_compiling_shows(cpu):
    cpu.append(cpu.site / "deepspeed/ops/csrc/adam/cpu_adam.cpp", "int broken = undeclared;")
    assert cpu.check(*CPU_ADAM).op("cpu_adam")["state"] == "should build"
    cpu.check(*CPU_ADAM, "--deep").assert_blocked_by("ops.build-failed", "undeclared")


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba, and conda-forge")
@pytest.mark.parametrize("missing", ["compiler", "Python.h", "libaio"])
def test_route_without_root_through_conda_forge(cpu, missing):
    cpu.script("micromamba", f'exec {shutil.which("micromamba")} "$@"')
    cpu.put_first_on_path(cpu.folder / "bin")
    ops = ("--ops", "async_io") if missing == "libaio" else CPU_ADAM
    if missing == "libaio":
        without_libaio(cpu)
    else:
        cpu.remove(
            gcc_says("-print-prog-name=cc1plus") if missing == "compiler" else f"{cpu.python_include()}/Python.h"
        )
    fixes = cpu.check(*ops).findings[0]["fixes"]
    cpu.apply(next(fix for fix in fixes if "conda-forge" in fix["title"]), network=True)
    cpu.check(*ops).assert_ready()

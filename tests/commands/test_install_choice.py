import itertools
import subprocess
from dataclasses import replace

import pytest
from dsdoctor.recipes._fixes.packages import torch_for_gpus
from dsdoctor.recipes.packages.torch import torch_missing
from machines import report_on
from packaging.requirements import Requirement

import dsdoctor
from dsdoctor.commands.install.choice import Host, InstallRequest, choose
from dsdoctor.commands.install.survey import has_gpus, host_of
from dsdoctor.knowledge import cuda, deepspeed, pytorch
from dsdoctor.situation import Situation


def on_gpus(driver, *gpus, python="3.11.9", **more):
    return Host(python, "2.35", True, driver, gpus, **more)


@pytest.mark.parametrize(
    ("wanted", "host", "chosen"),
    [
        ({}, Host("3.11.9"), ("2.14.1", "", "0.20.4")),
        ({}, on_gpus("13.0", 90), ("2.14.1", "13.0", "0.20.4")),
        ({}, on_gpus("13.0", 70), ("2.14.1", "12.6", "0.20.4")),
        ({}, on_gpus("12.2", 80), ("2.14.1", "12.6", "0.20.4")),
        ({}, on_gpus("12.8", 120), ("2.11.0", "12.8", "0.20.4")),
        ({}, on_gpus("11.4", 80), ("2.7.1", "11.8", "0.20.4")),
        ({"torch": "2.8"}, on_gpus("12.8", 70), ("2.8.0", "12.8", "0.20.4")),
        ({"torch": "2.11"}, on_gpus("12.8", 70), ("2.11.0", "12.6", "0.20.4")),
        ({}, on_gpus("12.8", 70, installed={"torch": "2.9.1"}, torch_cuda="12.8"), ("2.9.1", "12.8", "0.20.4")),
        ({"torch": "2.0"}, on_gpus("12.2", 89), ("2.0.1", "11.8", "0.20.4")),
        ({"torch": "2.9"}, on_gpus("13.0", 121), ("2.9.1", "13.0", "0.20.4")),
        ({}, Host("3.8.10"), ("2.4.1", "", "0.19.1")),
        ({}, Host("3.11.9", glibc="2.17"), ("2.6.0", "", "0.20.4")),
        ({"cuda": "12.4"}, on_gpus("12.4"), ("2.6.0", "12.4", "0.20.4")),
        ({"torch": "1.13"}, Host("3.10.4"), ("1.13.1", "", "0.20.4")),
        ({"deepspeed": "0.13.5"}, Host("3.11.9"), ("2.3.1", "", "0.13.5")),
        ({"deepspeed": "0.14"}, Host("3.11.9"), ("2.13.0", "", "0.14.5")),
        ({"torch": "2.15"}, on_gpus("13.0", 90), ("2.15.0", "13.2", "0.20.4")),
        ({}, Host("3.15.0"), ("2.16.0", "", "0.20.4")),
        ({"torch": "2.99"}, Host("3.11.9"), ("2.99.0", "", "0.20.4")),
        ({}, on_gpus("13.0", 90, installed={"torch": "2.99.0"}, torch_cuda="13.4"), ("2.99.0", "13.4", "0.20.4")),
        ({}, on_gpus("12.8", 80, installed={"torch": "2.5.1"}, torch_cuda="12.1"), ("2.5.1", "12.1", "0.20.4")),
    ],
)
def test_what_is_chosen(wanted, host, chosen):
    choice = choose(InstallRequest(**wanted), host)
    assert (choice.torch, choice.cuda, choice.deepspeed) == chosen
    assert choice.keeps_torch == ("torch" in host.installed)


@pytest.mark.parametrize(
    ("wanted", "host", "said"),
    [
        ({"torch": "1.13.1"}, Host("3.11.9"), "Python 3.8 to 3.10, not 3.11. The nearest version .* --torch 2.0.1"),
        (
            {"torch": "2.13.0"},
            on_gpus("11.8", 80),
            "none works with a driver for CUDA 11.8 and sm_80. .* --torch 2.7.1",
        ),
        ({"torch": "2.6.0"}, on_gpus("13.0", 120), "--torch 2.7.1"),
        ({"torch": "2.13.0", "deepspeed": "0.9.2"}, Host("3.10.1"), "--torch 2.0.1. Or leave out --deepspeed"),
        ({"torch": "2.8.0"}, Host("3.11.9", glibc="2.17"), "needs glibc 2.28"),
        ({"torch": "2.15"}, on_gpus("12.2", 70), "one build that dsdoctor knows, for CUDA 13.2.* --torch 2.14.1"),
        ({"torch": "2.16"}, Host("3.10.4"), "Python 3.11 to 3.15, not 3.10.* --torch 2.14.1"),
        ({"torch": "2.14"}, Host("3.15.0"), "Python 3.10 to 3.14, not 3.15.* --torch 2.15.0"),
        ({"torch": "2.99"}, on_gpus("13.0", 90), "CUDA builds are not known"),
        ({}, Host("3.7.9"), "no torch fits.* With Python 3.10 to 3.14, --torch 2.14.1 works"),
        ({"torch": "1.9"}, Host("3.9.1"), "--torch 1.13.1"),
        ({"torch": "latest"}, Host("3.11.9"), "takes a version"),
        ({}, on_gpus("12.8", 80, installed={"torch": "2.6.0+cpu"}), "only when asked"),
        ({"deepspeed": "0.13.5"}, Host("3.11.9", installed={"torch": "2.6.0"}), "--deepspeed 0.14.5"),
    ],
)
def test_an_impossible_request_names_the_nearest_that_works(wanted, host, said):
    with pytest.raises(dsdoctor.UsageError, match=said):
        choose(InstallRequest(**wanted), host)


def test_no_choice_breaks_a_known_limit():
    pythons, drivers = ("3.8.1", "3.9.1", "3.10.1", "3.13.1", "3.14.1"), ("11.8", "12.1", "12.8", "13.2")
    chosen = 0
    for python, driver, gpu in itertools.product(pythons, drivers, (70, 80, 90, 120)):
        try:
            choice = choose(InstallRequest(), on_gpus(driver, gpu, python=python))
        except dsdoctor.UsageError:
            continue
        chosen += 1
        assert cuda.suits(choice.torch, choice.cuda, driver, [gpu])
        assert python[:-2] in pytorch.release_of(choice.torch).pythons
        assert not deepspeed.incompatibilities(choice.deepspeed, "torch", choice.torch)
        assert not deepspeed.incompatibilities(choice.deepspeed, "python", python)
    assert chosen > 60


def test_torchs_companions_follow_it_to_the_same_build():
    choice = choose(InstallRequest("2.6.0"), Host("3.11.9", installed={"torch": "2.0.1", "torchvision": "0.15.2"}))
    first, _ = next(pytorch.sources(choice.requirements, "cpu", "2.0.1", "x86_64"))
    assert first[:2] == ["torch===2.6.0+cpu", "torchvision===0.21.0+cpu"]


@pytest.mark.parametrize(("torch", "build", "takes_pypis"), [("2.9.1", "cu128", False), ("2.11.0", "cu130", True)])
def test_pypis_torch_for_arm_is_the_cpu_build_before_2_11(torch, build, takes_pypis):
    tried = [requirements for requirements, _ in pytorch.sources([f"torch=={torch}"], build, "", "aarch64")]
    assert ([f"torch==={torch}"] in tried) == takes_pypis


def test_an_installed_rocm_torch_is_for_the_gpus():
    facts = report_on("rocm", packages={"torch_hip": "6.2.41133"}).facts
    host = host_of(facts, InstallRequest(), "", is_fresh=False)
    assert host.uses_gpus and has_gpus(facts) and choose(InstallRequest(), host).keeps_torch
    with pytest.raises(dsdoctor.UsageError, match="does not install torch for ROCm"):
        choose(InstallRequest("2.7"), host)


def test_an_emitted_script_installs_in_order_with_the_right_flags(tmp_path):
    text = dsdoctor.emit_install("sh", cuda="12.6", arch="a100,h100", ops="fused_adam,async_io", torch="2.13.0")
    (tmp_path / "bin").mkdir()
    for name, body in {"python": 'echo "$DS_BUILD_AIO$TORCH_CUDA_ARCH_LIST|$*"', "nvcc": "echo release 12.4"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "PYTHON": "python"}
    _, torch, build, its_needs = subprocess.check_output(["sh"], input=text, env=env, text=True).splitlines()
    assert "/whl/cu126 torch==2.13.0+cu126" in torch
    forced = "--no-build-isolation --no-cache-dir --force-reinstall --no-deps"
    assert build == f"18.0;9.0|-m pip install {forced} deepspeed==0.20.4"
    assert its_needs.startswith("|-m pip install deepspeed==0.20.4 torch==2.13.0+cu126")


@pytest.mark.parametrize(("op", "is_hidden"), [("fused_adam", True), ("fp_quantizer", False)])
def test_an_emitted_build_hides_triton_unless_the_op_needs_it(op, is_hidden):
    assert ("triton.py" in dsdoctor.emit_install("dockerfile", cuda="12.4", arch="a100", ops=op)) == is_hidden


def test_emitted_requirements_and_dockerfile():
    wanted = {"torch": "1.13.1", "deepspeed": "0.9.2", "cuda": "11.7"}
    lines = [line for line in dsdoctor.emit_install("requirements", **wanted).splitlines() if line[0] != "#"]
    assert {"torch==1.13.1", "numpy<2", "pydantic<2", "deepspeed==0.9.2"} <= {str(Requirement(line)) for line in lines}
    assert "\nFROM nvidia/cuda:11.7.1-devel" in dsdoctor.emit_install("dockerfile", **wanted)


def test_which_of_a_broken_pair_is_too_old():
    assert deepspeed.torch_is_the_older("0.20.4", "2.10.0") and not deepspeed.torch_is_the_older("0.13.5", "2.10.0")


def proposed_by_fix(situation):
    proposal = torch_for_gpus(situation)
    return proposal and (proposal.steps[0].install[0], proposal.steps[0].torch_build)


def chosen_by_install(request, host):
    try:
        choice = choose(request, host)
    except dsdoctor.UsageError:
        return None
    return f"torch=={pytorch.release_of(choice.torch).name}.*", pytorch.label(choice.cuda)


@pytest.mark.parametrize("python", ["3.8.1", "3.9.1", "3.10.1", "3.13.1", "3.15.0", "3.99.0"])
def test_fix_and_install_choose_the_same_torch(python):
    for driver, gpu in itertools.product(("11.4", "12.2", "12.8", "13.2"), (70, 89, 121)):
        host = on_gpus(driver, gpu, python=python)
        situation = Situation(versions={"python": python}, driver_cuda=driver, gpus=(gpu,))
        assert proposed_by_fix(situation) == chosen_by_install(InstallRequest(), host)
        for release in pytorch.RELEASES.values():
            with_cpu_build = replace(situation, versions={"python": python, "torch": f"{release.latest}+cpu"})
            proposed = proposed_by_fix(with_cpu_build)
            if chosen := chosen_by_install(InstallRequest(release.name), host):
                assert proposed == chosen
            elif proposed:  # Then `install` names the release that `fix` installs.
                with pytest.raises(dsdoctor.UsageError, match=f"--torch {proposed[0][len('torch==') : -1]}"):
                    choose(InstallRequest(release.name), host)


def test_fix_does_not_propose_the_build_that_just_failed_on_this_driver():
    situation = Situation(versions={"torch": "2.9.1"}, torch_cuda="12.8", driver_cuda="12.6", gpus=(80,))
    assert proposed_by_fix(situation) == ("torch==2.9.*", "cu126")


@pytest.mark.parametrize(("python", "wanted"), [("3.9.18", ["torch==2.8.*"]), ("3.99.0", [])])
def test_a_missing_torch_is_replaced_only_by_one_that_exists_for_this_python(python, wanted):
    *installs, _ = torch_missing.function(Situation(versions={"python": python}))
    assert [proposal.steps[0].install[0] for proposal in installs] == wanted


@pytest.mark.parametrize(
    ("torch", "torchvision"),
    [("2.0.0", "torchvision===0.15.1"), ("2.16.0", "torchvision===0.29.2"), ("2.99.0", "torchvision")],
)
def test_a_companion_is_pinned_only_to_a_version_that_exists(torch, torchvision):
    *_, from_pypi = pytorch.sources([f"torch=={torch}", "torchvision"], "cpu", "", "x86_64")
    assert from_pypi.requirements == [f"torch==={torch}", torchvision]


def test_pypis_build_of_an_unknown_release_is_not_guessed():
    build = pytorch.label(pytorch.NEWEST.on_pypi)
    assert pytorch.is_on_pypi(pytorch.NEWEST.latest, build, "x86_64")
    assert not pytorch.is_on_pypi("2.99.0", build, "x86_64")


def test_the_plan_says_what_is_not_known_of_a_release():
    assert "only from PyPI's metadata" in dsdoctor.emit_install("sh", torch="2.16", cuda="13.2")
    unknown = dsdoctor.emit_install("sh", torch="2.99", accelerator="cpu")
    assert "were not checked" in unknown and "version_info" not in unknown
    with pytest.raises(dsdoctor.UsageError, match="the Dockerfile's image"):
        dsdoctor.emit_install("dockerfile", torch="2.16", accelerator="cpu")


def test_every_row_is_consistent():
    for release in pytorch.RELEASES.values():
        assert release.on_pypi in release.known_builds and release.pythons
        assert set(release.companions[release.latest]) == set(pytorch.COMPANIONS)

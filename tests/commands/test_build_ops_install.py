"""Installing and removing, on a miniature package, with the process ended at every step in turn."""

import itertools
import os
import py_compile
import runpy
from functools import partial
from pathlib import Path

import pytest
from lab import snapshot

from dsdoctor import UsageError
from dsdoctor.changes.distribution import Distribution, OpInstallError, encode_record, record_row
from dsdoctor.commands.build_ops.install import BuiltOps, install, remove
from dsdoctor.probes import op_notes

RECORD = """\
version='0.20.4'
# A comment.
installed_ops={{'cpu_adam': {marked},
               'cpu_lion': {marked}}}
accelerator_name='cpu'
torch_info={{'version': '2.13', 'bf16_support': False, 'cuda_version': '0.0', 'hip_version': '0.0'}}
"""


def make_deepspeed(site, prebuilt_by_pip=False, metadata="deepspeed-0.20.4.dist-info"):
    deepspeed = Distribution(site / "deepspeed", site / metadata)
    files = {
        "__init__.py": "",
        "ops/__init__.py": "",
        deepspeed.version_record.name: RECORD.format(marked=prebuilt_by_pip),
    }
    files |= {f"ops/{op}/op.so": "2.13 by pip" for op in ("cpu_adam", "cpu_lion") if prebuilt_by_pip}
    for name, text in files.items():
        (deepspeed.package / name).parent.mkdir(parents=True, exist_ok=True)
        (deepspeed.package / name).write_text(text)
    py_compile.compile(deepspeed.version_record)
    deepspeed.metadata.mkdir()
    listed = [path for path in deepspeed.package.rglob("*") if path.is_file()]
    if deepspeed.listing.name == "RECORD":
        rows = [record_row(str(path.relative_to(site)), path.read_bytes()) for path in listed]
        deepspeed.listing.write_bytes(encode_record([*rows, [f"{metadata}/RECORD", "", ""]]))
    else:
        names = [os.path.relpath(path, deepspeed.metadata) for path in (*listed, deepspeed.listing)]
        deepspeed.listing.write_text("\n".join(names))
    return deepspeed


def built_ops(folder, *ops, torch="2.13", accelerator="cpu"):
    library = folder / f"built-{torch}"
    library.write_text(f"{torch} by dsdoctor")
    built_for = {"accelerator_name": accelerator, "torch_info": {"version": torch}, "torch": f"{torch}.0"}
    notes = {op: {"torch": f"{torch}.0", "accelerator": accelerator, "library": f"ops/{op}/op.so"} for op in ops}
    return BuiltOps(built_for, dict.fromkeys(ops, str(library)), notes)


def prebuilt_and_sound(deepspeed):
    """The ops that DeepSpeed takes to be prebuilt. Each must be there, and built for the recorded torch."""
    record = runpy.run_path(str(deepspeed.version_record))
    ops = [op for op, marked in record["installed_ops"].items() if marked]
    for op in ops:
        assert (deepspeed.package / f"ops/{op}/op.so").read_text().startswith(record["torch_info"]["version"])
    return ops


def survives(steps, action):
    """Whether `action` ends, in a child that dies, as by kill -9, before its nth change to the file system."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 0
    count = itertools.count()

    def mortal(function):
        return lambda *arguments, **keywords: os._exit(9) if next(count) == steps else function(*arguments, **keywords)

    try:
        for name in ("replace", "unlink", "mkdir", "rmdir", "chmod"):
            setattr(os, name, mortal(getattr(os, name)))
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("prebuilt_by_pip", [False, True])
@pytest.mark.parametrize("killed", ["install", "second install", "remove", "remove one"])
def test_a_kill_at_any_step_leaves_deepspeed_working_and_removable(tmp_path, killed, prebuilt_by_pip):
    for steps in itertools.count():
        deepspeed = make_deepspeed(tmp_path / str(steps), prebuilt_by_pip)
        before = snapshot(deepspeed.package.parent)
        if killed != "install":
            install(deepspeed, built_ops(tmp_path, "cpu_adam", torch="2.14"))
        ops = built_ops(tmp_path, "cpu_adam", "cpu_lion", torch="2.15")
        if killed == "remove one":
            install(deepspeed, ops)
            ended = survives(steps, partial(remove, deepspeed, ["cpu_adam"]))
            assert "cpu_lion" in prebuilt_and_sound(deepspeed)
        elif killed == "remove":
            ended = survives(steps, partial(remove, deepspeed))
        else:
            ended = survives(steps, partial(install, deepspeed, ops))
        prebuilt_and_sound(deepspeed)
        if steps % 2:
            install(deepspeed, ops)
            assert prebuilt_and_sound(deepspeed) == ["cpu_adam", "cpu_lion"]
        remove(deepspeed)
        assert snapshot(deepspeed.package.parent) == before, steps
        if ended:
            break
    assert steps > 5


@pytest.mark.parametrize("metadata", ["deepspeed-0.20.4.dist-info", "deepspeed-0.20.4-py3.8.egg-info"])
def test_the_list_of_files_names_exactly_what_is_there(tmp_path, metadata):
    deepspeed = make_deepspeed(tmp_path / "site", metadata=metadata)
    for op in ("cpu_adam", "cpu_lion"):
        assert install(deepspeed, built_ops(tmp_path, op)) == []
    assert prebuilt_and_sound(deepspeed) == ["cpu_adam", "cpu_lion"]
    assert deepspeed.listed_files() == {path for path in (tmp_path / "site").rglob("*") if path.is_file()}
    assert "# A comment." in deepspeed.version_record.read_text()
    assert remove(deepspeed) == ["cpu_adam", "cpu_lion"] and remove(deepspeed) == []


@pytest.mark.parametrize(
    ("built_for", "dropped"), [({}, []), ({"torch": "2.14"}, ["cpu_lion"]), ({"accelerator": "cuda"}, ["cpu_lion"])]
)
def test_the_shared_record_is_never_wrong_for_an_op_already_there(tmp_path, built_for, dropped):
    deepspeed = make_deepspeed(tmp_path / "site", prebuilt_by_pip=True)
    assert install(deepspeed, built_ops(tmp_path, "cpu_adam", **built_for)) == dropped
    assert ("cpu_lion" in prebuilt_and_sound(deepspeed)) == (not dropped)


@pytest.mark.parametrize("name", ["git_version_info_installed.py", "ops/cpu_adam/op.so", ".dsdoctor/receipt.json"])
def test_remove_refuses_when_someone_else_changed_a_file(tmp_path, name):
    deepspeed = make_deepspeed(tmp_path / "site")
    install(deepspeed, built_ops(tmp_path, "cpu_adam"))
    with (deepspeed.package / name).open("a") as stream:
        stream.write("# mine\n")
    changed = snapshot(tmp_path / "site")
    with pytest.raises(OpInstallError) as refusal:
        remove(deepspeed)
    assert refusal.value.detail.endswith(name) and snapshot(tmp_path / "site") == changed


def test_remove_after_another_install_overwrote_ours_keeps_that_one(tmp_path):
    deepspeed, other = make_deepspeed(tmp_path / "site"), make_deepspeed(tmp_path / "other", prebuilt_by_pip=True)
    install(deepspeed, built_ops(tmp_path, "cpu_adam", "fused_adam"))
    for path in other.listed_files():
        target = Path(str(path).replace("/other/", "/site/"))
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(path.read_bytes())
    assert remove(deepspeed) == [] and snapshot(tmp_path / "site") == snapshot(tmp_path / "other")


@pytest.mark.parametrize("metadata", ["deepspeed-0.20.4.dist-info", "deepspeed-0.20.4-py3.8.egg-info"])
@pytest.mark.parametrize("last", [[], ["cpu_lion"]])
def test_one_op_is_removed_alone_and_removing_the_last_restores_every_byte(tmp_path, metadata, last):
    deepspeed = make_deepspeed(tmp_path / "site", metadata=metadata)
    before = snapshot(tmp_path / "site")
    install(deepspeed, built_ops(tmp_path, "cpu_adam", "cpu_lion"))
    assert remove(deepspeed, ["cpu_adam", "fused_adam"]) == ["cpu_adam"]
    assert prebuilt_and_sound(deepspeed) == list(op_notes.read(str(deepspeed.package))) == ["cpu_lion"]
    assert not (deepspeed.package / "ops/cpu_adam").exists()
    assert deepspeed.listed_files() == {path for path in (tmp_path / "site").rglob("*") if path.is_file()}
    assert remove(deepspeed, ["cpu_adam"]) == []
    assert remove(deepspeed, last) == ["cpu_lion"] and snapshot(tmp_path / "site") == before


@pytest.mark.parametrize(("torch", "prebuilt"), [("2.13", ["cpu_adam", "cpu_lion"]), ("2.14", ["cpu_lion"])])
def test_an_op_that_came_with_deepspeed_returns_and_is_used_only_if_it_fits(tmp_path, torch, prebuilt):
    deepspeed = make_deepspeed(tmp_path / "site", prebuilt_by_pip=True)
    before = snapshot(tmp_path / "site")
    install(deepspeed, built_ops(tmp_path, "cpu_adam", "cpu_lion", torch=torch))
    assert remove(deepspeed, ["cpu_adam"]) == ["cpu_adam"] and prebuilt_and_sound(deepspeed) == prebuilt
    assert (deepspeed.package / "ops/cpu_adam/op.so").read_text() == "2.13 by pip"
    assert deepspeed.listed_files() == {path for path in (tmp_path / "site").rglob("*") if path.is_file()}
    assert remove(deepspeed) == ["cpu_lion"] and snapshot(tmp_path / "site") == before


def test_an_op_that_another_needs_is_not_removed_alone(tmp_path):
    deepspeed, ops = make_deepspeed(tmp_path / "site"), built_ops(tmp_path, "cpu_adam", "cpu_lion")
    ops.notes["cpu_lion"]["needs"] = ["cpu_adam"]
    install(deepspeed, ops)
    installed = snapshot(tmp_path / "site")
    with pytest.raises(UsageError, match="--ops cpu_adam,cpu_lion"):
        remove(deepspeed, ["cpu_adam"])
    assert snapshot(tmp_path / "site") == installed and remove(deepspeed, ["cpu_lion"]) == ["cpu_lion"]


def test_others_can_read_the_ops_whatever_our_umask(tmp_path):
    deepspeed = make_deepspeed(tmp_path / "site")
    umask = os.umask(0o077)
    try:
        install(deepspeed, built_ops(tmp_path, "cpu_adam"))
    finally:
        os.umask(umask)
    assert all(path.stat().st_mode & 0o004 for path in deepspeed.package.rglob("*"))

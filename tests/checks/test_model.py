import os
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import CONFIG, TRAIN, TRAINER, safetensors, sharded_model
from machines import advice, merged, problems

from dsdoctor.probes.model import _read_weights

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n"
GIB = 1 << 30


def of_model(project, name="m"):
    return project.check(model=name, config="ds.json")


def test_parameters_are_counted_from_the_headers(project):
    sharded_model(project.folder / "m", 3, (1000, 500))
    project.write("m/pytorch_model.bin", POINTER)  # transformers would not look at it.
    report = of_model(project)
    assert (problems(report), report.facts.model.parameters) == ({}, 4500)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda shard: shard.unlink(), "is missing"),
        (lambda shard: os.truncate(shard, shard.stat().st_size - 1), "is truncated"),
        (lambda shard: os.truncate(shard, 0), "is truncated"),
        (lambda shard: shard.write_text(POINTER), "is only a Git LFS pointer"),
        (lambda shard: shard.write_text("<html>Too many requests</html>"), "is damaged"),
        (lambda shard: (shard.unlink(), shard.with_name("model.safetensors.index.json").unlink()), "is missing"),
    ],
)
def test_a_shard_that_is_not_whole(project, damage, said):
    damage(sharded_model(project.folder / "m")[1])
    report = of_model(project)
    assert problems(report) == {"model.incomplete-download": "fail"}
    assert f"model-00002-of-00003.safetensors {said}" in report.headline


def test_a_torch_archive_without_its_end(project):
    path = project.write("m/pytorch_model.bin", "")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data/0", bytes(4000))
    assert problems(of_model(project)) == {}
    os.truncate(path, 3000)
    assert problems(of_model(project)) == {"model.incomplete-download": "fail"}


@settings(max_examples=100)
@given(st.integers(0, 130), st.binary(max_size=3))
def test_any_change_to_a_header_is_counted_or_called_a_fault(tmp_path_factory, position, noise):
    path = tmp_path_factory.getbasetemp() / "one.safetensors"
    safetensors(path, 10, 20)
    content = path.read_bytes()
    path.write_bytes(content[:position] + noise + content[position + 1 :])
    found = _read_weights(str(path))
    assert "fault" in found or (len(noise) == 1 and isinstance(found["parameters"], int))


def test_the_hub_cache_matters_when_the_job_is_offline(project):
    def judged():
        return problems(project.check(f"{TRAINER} --model_name_or_path org/name", static=False, only="model.files"))

    assert judged() == {}
    project.env["HF_HUB_OFFLINE"] = "1"
    assert judged() == {"model.not-cached": "fail"}
    report = project.check(f"{TRAINER} --model_name_or_path org/name --cache_dir c", static=False, only="model.files")
    assert problems(report) == {"model.not-cached": "warn"}
    shards = sharded_model(project.folder / ".cache/huggingface/hub/models--org--name/snapshots/abc")
    assert judged() == {}
    shards[0].unlink()
    assert judged() == {"model.incomplete-download": "fail"}
    del project.env["HF_HUB_OFFLINE"]
    assert judged() == {"model.not-cached": "warn"}


def test_missing_local_data_is_named_and_a_hub_name_is_not(project):
    project.write("corpus_text.idx", "")
    arguments = "--train_file absent.jsonl --data_path Dahoas/rm-static --valid_data_path ./corpus_text"
    report = project.check(f"{TRAINER} {arguments}", static=False, only="model.data")
    assert [each.summary.partition(" (")[0] for each in report.problems] == [str(project.folder / "absent.jsonl")]


@pytest.mark.parametrize(
    ("before", "arguments", "status"),
    [
        ("", "--train_file absent.jsonl", "fail"),
        ("python --version; pip list; python -c 'import os; print(os.name)'", "--data_path d/absent.json", "fail"),
        ("python prepare.py", "--train_file absent.jsonl", "warn"),
        ("wget example.org/absent.jsonl", "--train_file absent.jsonl", "warn"),
        ("", "--train_file absent.jsonl --data_dir bin", "warn"),
        ("", "--test_file absent.jsonl", "warn"),
        ("", "--data_dir ./downloaded", "warn"),
    ],
)
def test_missing_data_blocks_when_nothing_could_make_it(project, before, arguments, status):
    report = project.check(text=f"{before}\n{TRAINER} {arguments}", static=False, only="model.data")
    assert problems(report) == {"data.not-found": status}


def sized(project, billions, changes, command=TRAIN, free=1 << 50):
    base = {**CONFIG, "bf16": {"enabled": True}, "zero_optimization": {"stage": 2}}
    project.write("ds.json", merged(base, changes))
    project.write("m/config.json", "{}")
    model = {"name": "m", "place": "/m", "is_local": True, "files": 1, "parameters": int(billions * 1e9)}
    launch_resources = {"folders": {"/project": {"path": "/project", "existing": "/project", "free": free}}}
    return project.judged(command, model="m", facts={"model": model, "launch_resources": launch_resources})


def test_only_model_state_that_cannot_fit_fails(project):
    assert problems(sized(project, 7, {})) == {}
    assert problems(sized(project, 9, {})) == {"cuda.out-of-memory": "warn"}
    report = sized(project, 13, {})
    assert problems(report) == {"cuda.out-of-memory": "fail"} and "offload_optimizer" in advice(report)
    assert [row.fits for row in report.memory] == [False, False, False, True, False, True, True]
    assert "Activations are not counted" in report.tables[0].note
    offloaded = {"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}}
    assert problems(sized(project, 30, offloaded)) == {"system.host-oom": "fail"}


def test_with_lora_only_the_weights_must_fit(project):
    project.write("lora.py", "import peft, deepspeed\ndeepspeed.initialize(config='ds.json')")
    assert problems(sized(project, 13, {}, "deepspeed lora.py")) == {"cuda.out-of-memory": "warn"}
    assert problems(sized(project, 70, {}, "deepspeed lora.py"))["cuda.out-of-memory"] == "fail"


def test_a_disk_without_room_for_a_checkpoint(project):
    assert problems(sized(project, 1, {}, free=10 * GIB)) == {"system.disk-full": "warn"}


def test_the_word_auto_in_a_key_does_not_make_fp32_half_precision(project):
    def table(fp16):
        return sized(project, 1, {"bf16": {"enabled": False}, "fp16": fp16}).memory

    assert table({"enabled": False, "auto_cast": False}) == table({"enabled": False}) != table({"enabled": True})

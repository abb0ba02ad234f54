"""`config=` takes a dict as well as a path."""

import copy
from pathlib import Path
from types import MappingProxyType

import pytest
from jobs import AUTO, CONFIG, TRAINER

import dsdoctor
from dsdoctor import UsageError


def outcome(report):
    return report.verdict, [(finding.id, finding.status) for finding in report.findings]


@pytest.mark.parametrize(
    ("command", "config", "exit_status"),
    [("", CONFIG, 0), ("", {**CONFIG, "train_batch_size": 7}, 1), ("", {}, 1), (TRAINER, AUTO, 0)],
    ids=["good", "bad-batch-size", "empty", "auto"],
)
def test_a_dict_is_judged_like_a_file_and_is_not_changed(project, command, config, exit_status):
    given = copy.deepcopy(config)
    from_dict = project.check(command, config=given, ranks=2)
    from_file = project.check(command, config=project.write("given.json", config), ranks=2)
    assert outcome(from_dict) == outcome(from_file)
    assert from_dict.exit_status == exit_status
    assert from_dict.facts.job.settings == from_file.facts.job.settings
    assert given == config


def test_a_finding_names_the_dict_and_no_line(project):
    report = project.check(config={**CONFIG, "train_batch_size": 7}, ranks=2)
    assert report.cause.summary.lower().startswith("the config dict: ")


def test_other_mappings_and_tuples_are_accepted(project):
    job = project.job(config=MappingProxyType({"optimizer": MappingProxyType({"params": {"betas": (0.9, 0.99)}})}))
    assert job.config.written == {"optimizer": {"params": {"betas": [0.9, 0.99]}}}


def test_the_dict_is_not_written_into_a_command_line(project):
    assert project.job(config=CONFIG, ranks=2).options == ("--ranks", "2")
    assert project.job(config="ds.json", ranks=2).options == ("--config", "ds.json", "--ranks", "2")


def circular():
    config = {}
    config["self"] = config
    return config


@pytest.mark.parametrize("function", ["check", "smoke", "fix"])
@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"aio": {"path": Path("/nvme")}}, r"config\['aio'\]\['path'\] has the type PosixPath, which JSON cannot hold"),
        ({"betas": [0.9, {1}]}, r"config\['betas'\]\[1\] has the type set"),
        ({"gradient_clipping": float("nan")}, r"config\['gradient_clipping'\] is nan"),
        ({"fp16": {1: True}}, r"config\['fp16'\] has a key of type int"),
        (circular(), "contains itself"),
        ({"text": "x" * 300_000}, "over 256 KiB"),
    ],
    ids=["path", "set", "nan", "key", "circular", "large"],
)
def test_what_json_cannot_hold_is_a_usage_error(project, function, config, message):
    with pytest.raises(UsageError, match=message):
        getattr(dsdoctor, function)(config=config, env=project.env, cwd=project.folder)

"""Nodes side by side, from model-written facts."""

import io
import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from machines import report_on
from nodes import observed_nodes, report_on_nodes

import dsdoctor
from dsdoctor._util.phrases import host_list
from dsdoctor.cluster.routes import route_of
from dsdoctor.commands.smoke.culprits import narrowed
from dsdoctor.facts.cluster import Transport
from dsdoctor.render import markdown, text

SMALL_SHM = {"machine": {"shm": {"size": 1 << 20, "free": 1 << 20}}}


def rendered(renderer, report):
    stream = io.StringIO()
    renderer.write(report, stream, verbose=False)
    return stream.getvalue()


def pinned(report):
    return [(each.id, each.status.value, host_list(each.hosts)) for each in report.problems]


def test_a_healthy_cluster_fits_one_screen():
    report, screen = report_on_nodes(observed_nodes(100)), io.StringIO()
    text.write(report, screen, verbose=False)
    jsonschema.validate(
        report.to_json(), json.loads(Path(dsdoctor.__file__).with_name("report.schema.json").read_text())
    )
    assert (
        report.exit_status == 0 and len(screen.getvalue().splitlines()) <= 24 and "gpu[0001-0100]" in screen.getvalue()
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"machine": {"shm": None}},
        {"node": {"obstacle": "login", "said": "Connection refused"}},
        {"node": {"cannot_reach_master": "timed out"}},
        {"deepspeed": {"version": "0.99.0"}},
    ],
)
def test_a_report_of_one_fault_fits_one_screen(monkeypatch, fault):
    monkeypatch.setenv("COLUMNS", "100")
    report = report_on_nodes(observed_nodes(100, gpu0042=fault))
    lines = rendered(text, report).splitlines()
    assert report.problems and len(lines) <= 24 and max(map(len, lines)) <= 100, "\n".join(lines)


def test_a_report_lists_only_the_variables_that_affect_deepspeed():
    report = report_on_nodes(observed_nodes(3, {"variables": {"NCCL_DEBUG": "INFO", "MY_DIARY": "private"}}))
    for document in (json.dumps(report.to_json()), rendered(markdown, report)):
        assert "NCCL_DEBUG" in document and "MY_DIARY" not in document


def test_markdown_leads_with_the_fix_command():
    lacking = {"node": {"lacks_variables": {"CUDA_HOME": "/cuda"}}}
    document = rendered(markdown, report_on_nodes(observed_nodes(2, gpu0002=lacking), by=Transport.SSH))
    assert document.index("```sh\ndsdoctor fix") < document.index("**By hand")


def test_a_finding_stands_once_and_a_dead_node_hides_none():
    dead = {"node": {"obstacle": "login", "said": "down"}}
    report = report_on_nodes(observed_nodes(6, gpu0002=SMALL_SHM, gpu0003=SMALL_SHM, gpu0005=dead))
    assert [(id, hosts) for id, _, hosts in pinned(report)] == [
        ("cluster.srun-failed", "gpu0005"),
        ("system.shm-too-small", "gpu[0002-0003]"),
    ]
    assert {"gpu0001", "gpu0004", "gpu0006"} <= report.good_hosts.keys() and "gpu0005" not in report.good_hosts


@pytest.mark.parametrize(
    ("change", "status", "row"),
    [
        ({"deepspeed": {"version": "0.99.0"}}, "warn", "DeepSpeed"),
        ({"nvidia": {"driver": "999.1"}}, "warn", "driver"),
        ({"node": {"digests": {"config": "b"}}}, "warn", "config"),
    ],
)
def test_the_odd_one_out_is_named_even_if_it_is_the_first(change, status, row):
    usual = {"node": {"digests": {"config": "a"}}}
    report = report_on_nodes(observed_nodes(3, gpu0001={**usual, **change}, gpu0002=usual, gpu0003=usual))
    assert pinned(report) == [("launch.node-env-differs", status, "gpu0001")]
    assert [(each[0], each[-1]) for each in report.tables[-1].rows] == [(row, "gpu0001")]


def test_prebuilt_ops_on_unlike_processors_and_more_slots_than_gpus():
    usual = {"machine": {"cpu_features": ["avx2", "avx512f"]}, "ops": [{"name": "cpu_adam", "source": "prebuilt"}]}
    older = {"machine": {"cpu_features": ["avx2"]}}
    report = report_on_nodes(observed_nodes(3, usual, gpu0002=older), slots=64)
    assert pinned(report) == [
        ("launch.too-many-ranks", "fail", "gpu[0001-0003]"),
        ("ops.illegal-instruction", "warn", "gpu0002"),
    ]


def test_a_port_that_nobody_reaches_is_the_first_nodes():
    cut_off = {"node": {"cannot_reach_master": "timed out"}}
    assert pinned(report_on_nodes(observed_nodes(3, gpu0002=cut_off, gpu0003=cut_off))) == [
        ("launch.master-unreachable", "fail", "gpu0001")
    ]


def test_ranks_get_what_the_launcher_forwards(project):
    project.env.update(NCCL_DEBUG="INFO", CUDA_HOME="/cuda")
    project.write("hosts", "a slots=2\nb slots=2\nc slots=2\n")
    project.write(".deepspeed_env", "PATH=/x:$PATH\r\n\r\n")
    route = route_of(project.plans("deepspeed -H hosts --exclude b --ssh_port 23 train.py")[0], slurm=False)
    assert dict(route.exports) == {"NCCL_DEBUG": "INFO", "PYTHONPATH": str(project.folder), "PATH": "/x:$PATH"}
    assert (route.slots, route.options, route.bad_line.line) == ({"a": 2, "c": 2}, ["-p", "23"], 2)
    assert route_of(project.plans("deepspeed -H hosts --no_ssh --node_rank 0 train.py")[0], slurm=False) is None


@given(st.integers(3, 40).flatmap(lambda count: st.tuples(st.just(count), st.integers(0, count - 1))))
def test_halving_finds_the_one_bad_node(case):
    hosts, trials = [f"n{number}" for number in range(case[0])], []
    bad = hosts[case[1]]
    assert narrowed(hosts, lambda some: trials.append(some) or bad not in some) == [bad]
    assert len(trials) <= 3 + case[0].bit_length() and min(map(len, trials)) > 1
    assert narrowed(hosts, lambda _: True) == hosts == narrowed(hosts, lambda _: False)


def test_host_lists():
    assert host_list(["n10", "n9", "n11", "n02", "login", "r1-ib", "r2-ib"]) == "n[9,02,10-11], login and r[1-2]-ib"


def test_diff_of_two_saved_reports(tmp_path):
    before, after = tmp_path / "a.json", tmp_path / "b.json"
    before.write_text(json.dumps(report_on().to_json()))
    changed = report_on(**SMALL_SHM, variables={"NCCL_DEBUG": "INFO"})
    after.write_text("\ufeff" + json.dumps(changed.to_json(), indent=2).replace("\n", "\r\n"))
    changes = {each.what: each.after for each in dsdoctor.diff(before, after)}
    assert (changes["/dev/shm"], changes["variable NCCL_DEBUG"]) == (
        "1 MiB",
        "INFO",
    ) and "problem system.shm-too-small" in changes
    assert dsdoctor.diff(before, before) == []
    after.write_text('{"schema": 1}')
    with pytest.raises(dsdoctor.UsageError, match="is not a report"):
        dsdoctor.diff(before, after)

"""The agent, landed through a local shell in place of ssh."""

import contextlib
import os
import sys

import pytest

from dsdoctor.cluster.link import Link, Unreachable, landing_command
from dsdoctor.cluster.node_site import NodeSite
from dsdoctor.cluster.routes import Route
from dsdoctor.cluster.survey import Survey
from dsdoctor.facts.cluster import Transport
from dsdoctor.probing.collect import Settings


@pytest.fixture
def link(tmp_path):
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "GIVEN": "here"}
    with contextlib.closing(Link(landing_command(sys.executable), env, 60)) as link:
        yield link


def test_exports_are_expanded_as_the_nodes_shell_would(link):
    said = link.hello([("FIRST", "$GIVEN:${ABSENT}:x"), ("SECOND", "$FIRST")], ["/absent"], [])
    assert (said["env"]["SECOND"], said["node"]["missing"]) == ("here::x", ["/absent"])


def test_a_probe_runs_on_the_node_with_what_it_was_sent(link, tmp_path):
    said = link.hello([], [], [])
    site = NodeSite(link, said)
    with site.start([sys.executable], {"probe": "interpreter"}, said["env"], str(tmp_path), 60) as probe:
        assert (probe.wait()["python"]["executable"], probe.interruption) == (sys.executable, None)
    assert site.cache(["key"], said["env"], str(tmp_path)).read() is None
    assert all(path.startswith(str(tmp_path)) for path in (site.spare_ninja, site.pynvml, site.cache_dir))


def test_a_failed_login_gives_its_last_words():
    link = Link(["sh", "-c", "echo refused >&2; exit 255"], {"PATH": os.defpath}, 60)
    with contextlib.closing(link), pytest.raises(Unreachable, match="refused") as raised:
        link.hello([], [], [])
    assert raised.value.kind == "login"


def test_a_survey_gathers_a_nodes_facts_through_its_link(project):
    project.write("bin/ssh", '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n').chmod(0o755)
    (plan,) = project.plans(config="ds.json")
    route = Route(Transport.SSH, {"localhost": 1}, project.env, "", port=0)
    (observed,) = Survey(plan, route, Settings(60)).run()
    assert not observed.node.get("obstacle") and observed.facts["machine"]["host"] == os.uname().nodename

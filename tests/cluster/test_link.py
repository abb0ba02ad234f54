"""The agent, landed through a local shell in place of ssh."""

import contextlib
import os
import sys

import pytest

from dsdoctor.cluster.link import Link, Unreachable, landing_command
from dsdoctor.cluster.node_site import NodeSite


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

"""Runs the probes of `check` on every node, with a limit on how many nodes run at once."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from dsdoctor._util.redact import Redactor, holds_credentials, tree_without_escapes, without_escapes
from dsdoctor.cluster.link import Link, Unreachable
from dsdoctor.cluster.node_site import SLACK, NodeSite
from dsdoctor.cluster.routes import HOST_NAME, Route
from dsdoctor.facts.cluster import NodeObstacle, Transport
from dsdoctor.facts.job import ConfigReader, Job, Launcher, NoteKind, ScriptNote, slots_on
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.launchers import MOST_SLOTS, VARIABLES_FOR_RANKS
from dsdoctor.plugins import Probe
from dsdoctor.probing.collect import Collection, Settings

MOST_AT_ONCE = 32


@dataclass
class Observed:
    """What was observed on one node, as JSON data."""

    node: dict[str, Any]  # The fields of `Node`.
    facts: dict[str, Any] | None = None  # The fields of `Facts`, if the probes could run.
    redactor: Redactor | None = None  # It knows the secrets in that node's variables.

    @property
    def host(self) -> str:
        return str(self.node["name"])


@dataclass
class Survey:
    plan: Plan
    route: Route
    settings: Settings
    plugin_probes: Sequence[Probe] = ()
    address: str = ""  # The other nodes connect to the first node at this address, once it listens.
    _links: set[Link] = field(default_factory=set)
    _port: dict[str, Any] | None = None
    _done: int = 0

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """The paths of the job's "script" and "config"."""
        job, workdir = self.plan.job, self.plan.target.workdir
        named = {
            "script": job.entry and job.entry.path,
            "config": job.config and job.config.reader is not ConfigReader.PYTHON and job.config.location.file,
        }
        start = {"script": workdir, "config": self.plan.start or workdir}
        paths = {kind: os.path.abspath(os.path.join(start[kind], path)) for kind, path in named.items() if path}
        return {kind: path for kind, path in paths.items() if os.path.isfile(path)}

    @contextlib.contextmanager
    def visiting(self, host: str) -> Iterator[tuple[Link, dict[str, Any]]]:
        """Yields the link to the host and the agent's greeting, or raises `Unreachable`."""
        if not HOST_NAME.fullmatch(host):
            raise Unreachable(NodeObstacle.BAD_NAME, "it is not a host name")
        target = self.plan.target
        link = Link(
            self.route.command(host, target.python, self.settings.timeout), self.route.env, self.settings.timeout
        )
        self._links.add(link)
        try:
            yield link, link.hello(self.route.exports, [target.python, target.workdir], list(self.files.values()))
        finally:
            link.close()
            self._links.discard(link)

    def hang_up(self) -> None:
        """Hangs up on all nodes at once, so that they clean up in parallel."""
        for link in list(self._links):
            link.hang_up()

    def on_hosts(self, hosts: list[str], work: Callable[[str], Observed]) -> list[Observed]:
        def guarded(host: str) -> Observed:
            try:
                return work(host)
            except Unreachable as error:
                return self._unreachable(host, error)
            finally:
                self._done += 1
                if self.settings.on_stage:
                    self.settings.on_stage(f"{self._done} of {len(self.route.slots)} nodes")

        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            try:
                return list(pool.map(guarded, hosts))
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                for link in list(self._links):
                    link.abandon()
                raise

    def run(self) -> list[Observed]:
        """The first node listens on the job's port until all other nodes have tried to connect."""
        hosts = list(self.route.slots)
        listens, master = threading.Event(), list[Link]()

        def examine(host: str) -> Observed:
            if host != hosts[0]:
                with self.visiting(host) as (link, greeting):
                    observed = self._examine(host, link, greeting)
                    listens.wait()
                    if self.address:
                        observed.node["cannot_reach_master"] = link.call("connect", self.address, self.route.port)
                    return observed
            try:
                link, greeting = master_visit.enter_context(self.visiting(host))
                master.append(link)
                found = link.call("listen", self.route.port)
                by_default = found["address"] if self.route.by is Transport.SSH else host
                self._port = found["port"]
                self.address = "" if "obstacle" in found["port"] else self.route.address or by_default
            finally:
                listens.set()
            return self._examine(host, link, greeting)

        with contextlib.ExitStack() as master_visit:
            observed = self.on_hosts(hosts, examine)
            try:
                if any(found.node.get("cannot_reach_master") for found in observed):
                    master[0].call("is_there", patience=SLACK)
            except Unreachable as error:
                self.address, observed[0] = "", self._unreachable(hosts[0], error)
                for found in observed:
                    found.node.pop("cannot_reach_master", None)
            return observed

    def _unreachable(self, host: str, error: Unreachable) -> Observed:
        return Observed({"name": host, "obstacle": error.kind, "said": without_escapes(str(error))})

    def _examine(self, host: str, link: Link, greeting: dict[str, Any]) -> Observed:
        plan, env = self.plan, greeting["env"]
        redactor = plan.redactor.joined([Redactor(env)])
        digests = greeting["node"].pop("digests")
        node = {"name": host, **greeting["node"], "lacks_variables": self._not_forwarded(env)}
        node["digests"] = {kind: digests[path] for kind, path in self.files.items() if path in digests}
        if {plan.target.python, plan.target.workdir} & set(node["missing"]):
            return Observed(tree_without_escapes(node), None, redactor)
        launch, ranks = plan.job.launch, self.route.slots[host]
        if launch and launch.launcher is Launcher.DEEPSPEED and ranks:
            env = env | {"CUDA_VISIBLE_DEVICES": slots_on(launch, host, min(ranks, MOST_SLOTS))}
        node_plan = replace(plan, job=job_on(plan.job, self.route, host), env=env, redactor=redactor)
        with Collection(node_plan, replace(self.settings, on_stage=None), NodeSite(link, greeting)) as collection:
            facts = collection.finish(self.plugin_probes)
        if launch_resources := facts.get("launch_resources"):  # These two describe the launcher, not the node.
            launch_resources["has_pdsh"] = self.route.has_pdsh
            launch_resources["port"] = self._port if host == next(iter(self.route.slots)) else None
        return Observed(tree_without_escapes(node), facts, redactor)

    def _not_forwarded(self, env: dict[str, str]) -> dict[str, str]:
        local = self.route.env
        lacking = {name: local[name] for name in VARIABLES_FOR_RANKS if local.get(name) and not env.get(name)}
        return {name: value for name, value in lacking.items() if not holds_credentials(value)}


def job_on(job: Job, route: Route, host: str) -> Job:
    """The job as one node sees it."""
    launch, script_notes, ranks = job.launch, job.script_notes, job.ranks
    if launch:
        launch = replace(launch, port=None, named_slots={}, ranks_per_node=route.slots[host] or launch.ranks_per_node)
        if venv_script := launch.flags.get("venv_script"):
            script_notes += (ScriptNote(NoteKind.ENVIRONMENT, f"source {venv_script}"),)
    else:
        ranks = ranks or sum(filter(None, route.slots.values()))
        if not job.config:  # With no job given, the question is whether the usual ops work on that node.
            job = replace(job, needed_ops=job.needed_ops + job.possible_ops, possible_ops=())
    return replace(
        job,
        launch=launch,
        script_notes=script_notes,
        elsewhere=None,
        lacks_env_file=False,
        hostfile=job.hostfile and replace(job.hostfile, hosts={}),
        ranks=ranks or None,
    )

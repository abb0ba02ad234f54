"""Check whether the job will start here, or whether the named ops build and load."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor.cli.common import add_common_arguments, destination, refuse_to_overwrite_the_job, write_report
from dsdoctor.cli.job import add_job_arguments, job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ops", action="append", metavar="A,B", help="check only these ops, or `all` ops")
    add_job_arguments(parser)
    parser.add_argument("--deep", action="store_true", help="build each op for real, in a temporary folder")
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--static", action=switch, help="check only the config and the command, for example in CI")
    parser.add_argument("--strict", action=switch, help="treat warnings as failures")
    parser.add_argument("--min-gpus", type=int, metavar="N", help="fail if the job has fewer than N usable GPUs here")
    parser.add_argument("--only", action="append", metavar="ID,..", help="report only these problems, checks or areas")
    parser.add_argument("--skip", action="append", metavar="ID,..", help="ignore these problems, checks or areas")
    parser.add_argument("--no-cache", action="store_true", help="do not read or write cached results")
    parser.add_argument("--good-hosts", metavar="FILE", help="write a hostfile of the nodes that are ready")
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.render.progress import show_progress

    refuse_to_overwrite_the_job(options.output, options)
    refuse_to_overwrite_the_job(options.good_hosts, options, "--good-hosts")
    with show_progress(options.timeout) as progress:
        report = dsdoctor.check(
            options.ops and ",".join(options.ops),
            python=options.python,
            deep=options.deep,
            static=bool(options.static),
            strict=bool(options.strict),
            min_gpus=options.min_gpus or 0,
            only=options.only or (),
            skip=options.skip or (),
            cwd=options.cwd,
            timeout=options.timeout,
            cache=not options.no_cache,
            on_stage=progress.set_stage,
            **job_options(options),
        )
    status = write_report(report, options)
    if options.good_hosts:
        _write_good_hosts(report, options.good_hosts)
    return status


def _write_good_hosts(report: dsdoctor.Report, path: str) -> None:
    from dsdoctor.cluster.report import ClusterReport

    if not isinstance(report, ClusterReport):
        raise dsdoctor.UsageError("--good-hosts: no nodes were checked. Add --hostfile or --slurm")
    with destination(path) as stream:
        stream.writelines(f"{host} slots={slots}\n" for host, slots in report.good_hosts.items())

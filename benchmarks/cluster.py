"""Times `check` on 16 real sshds against `pdsh ds_report`, and the judging of 1,000 nodes' facts.

    python benchmarks/cluster.py [--rounds N]

It needs root and the stacks of tests/support/stacks.py.
"""

import argparse
import io
import resource
import statistics
import tempfile
import time
from pathlib import Path

from timing import install_dsdoctor

from lab import Lab  # isort: skip
from nodes import observed_nodes, report_on_nodes  # isort: skip
from rig import Rig  # isort: skip
from dsdoctor.render import json, text  # isort: skip

TIMED = "start=$(date +%s%N); {} >&2 || exit; echo $(($(date +%s%N) - start))\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    nodes, started = observed_nodes(1000), time.perf_counter()
    report = report_on_nodes(nodes)
    text.write(report, screen := io.StringIO(), verbose=False)
    json.write(report, io.StringIO(), verbose=False)
    seconds, memory = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"1,000 nodes: {seconds:.2f} s, {memory:.0f} MB, {len(screen.getvalue().splitlines())} lines")
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(Lab("cpu", Path(scratch)), 16)
        del rig.lab.env["PYTHONDONTWRITEBYTECODE"]
        check = f"{install_dsdoctor(Path(scratch))} check --python {rig.lab.python} --hostfile hosts"
        pdsh = f"pdsh -SR ssh -w 'n[1-16]' PATH={rig.lab.env['PATH']} ds_report"
        done = rig.run(["sh", "-c", "".join(map(TIMED.format, [check, *[check, pdsh] * rounds]))], timeout=1800)
    assert done.returncode == 0, done.stderr[-3000:]
    first, *times = (int(line) / 1e9 for line in done.stdout.split())
    ours, theirs = statistics.median(times[::2]), statistics.median(times[1::2])
    print(
        f"16 hosts: {ours / theirs:.2f}x of pdsh ds_report ({theirs:.0f} s); with nothing cached, {first / theirs:.2f}x"
    )


if __name__ == "__main__":
    main()

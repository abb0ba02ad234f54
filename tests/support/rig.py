"""A cluster inside a lab's namespaces: each node has its own network, name, /dev/shm and real sshd or slurmd."""

import os
import shlex
import subprocess

import stacks
from lab import DSDOCTOR, Result

PROGRAMS = stacks.ROOT / "cluster"
SLURM = """
ClusterName=rig
SlurmctldHost=login
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmctldPidFile=/run/slurm/control.pid
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
NodeName=n[1-{count}] CPUs=4 Gres=gpu:3
PartitionName=all Nodes=ALL Default=YES
"""


class Rig:
    """It is started afresh for each command. The lab's own namespace is the login node, and files are shared."""

    def __init__(self, lab, count=3):
        self.lab, self.names = lab.with_job(), [f"n{number}" for number in range(1, count + 1)]
        self.faults = {name: [] for name in self.names}  # Shell lines, run on that node before its daemon.
        self.uses_slurm = False
        lab.write("hosts", "".join(f"{name} slots=1\n" for name in self.names))
        lab.write(".deepspeed_env", "".join(f"{name}={lab.env[name]}\n" for name in self._forwarded()))
        self._write_settings(lab.folder / "etc", lab.home / ".ssh")

    def _forwarded(self):
        return [name for name in ("PATH", "TORCH_EXTENSIONS_DIR", "DS_ACCELERATOR") if name in self.lab.env]

    def _write_settings(self, etc, keys):
        for folder in (etc / "slurm", etc / "munge", etc / "pdsh", keys):
            folder.mkdir(0o700, parents=True)
        for name in ("id_ed25519", "host"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", keys / name], check=True, env=self._tools())
        (keys / "authorized_keys").write_text((keys / "id_ed25519.pub").read_text())
        (keys / "known_hosts").write_text("n* " + (keys / "host.pub").read_text())
        (keys / "sshd_config").write_text(f"HostKey {keys}/host\nStrictModes no\nUsePAM no\nPidFile none\n")
        (etc / "passwd").write_text(f"root:*:0:0::{self.lab.home}:/bin/bash\nsshd:*:99:99::/run/sshd:/bin/false\n")
        addresses = "".join(f"10.7.0.{number} {name}\n" for number, name in enumerate(self.names, 1))
        (etc / "hosts").write_text("127.0.0.1 localhost\n10.7.0.254 login\n" + addresses)
        (etc / "slurm/slurm.conf").write_text(SLURM.format(count=len(self.names)))
        (etc / "slurm/gres.conf").write_text("Name=gpu File=/run/gpu[0-2] Flags=nvidia_gpu_env\n")
        (etc / "munge/munge.key").write_bytes(os.urandom(64))

    @staticmethod
    def _tools():
        return {"PATH": f"{PROGRAMS}/usr/bin"}

    def _start(self):
        folder = self.lab.folder
        yield f"mount -t overlay overlay -o lowerdir={PROGRAMS}/usr:/usr /usr"
        yield f"mount -t overlay overlay -o lowerdir={folder}/etc:/etc /etc"
        yield "mount -t tmpfs tmpfs /run; mkdir /run/sshd /run/munge /run/slurm; hostname login"
        yield "ip link set lo up"
        yield "ip link add hub type bridge; ip address add 10.7.0.254/24 dev hub; ip link set hub up"
        if self.uses_slurm:
            yield "for n in 0 1 2; do mknod /run/gpu$n c 240 $n; done"  # Slurm hands them out, and never opens them.
            yield "munged --force --seed-file /run/munge/seed --log-file /run/munge/log; slurmctld"
        daemon = "slurmd" if self.uses_slurm else f"/usr/sbin/sshd -f {self.lab.home}/.ssh/sshd_config"
        for number, name in enumerate(self.names, 1):
            yield f"ip netns add {name}; ip link add to-{name} master hub up type veth peer name eth0 netns {name}"
            own = [f"hostname {name}", f"ip address add 10.7.0.{number}/24 dev eth0", "ip link set eth0 up"]
            own += ["ip link set lo up", "mount -t tmpfs tmpfs /dev/shm", *self.faults[name], daemon]
            yield f"nsenter --net=/run/netns/{name} unshare --uts --mount sh -ec {shlex.quote('; '.join(own))}"
        if self.uses_slurm:
            yield f"""timeout 30 sh -c 'until [ "$(sinfo -ht idle -o %D)" = {len(self.names)} ]; do sleep 0.1; done'"""

    def run(self, command, timeout=400):
        lab, before = self.lab, self.lab.setup
        lab.setup = [*before, *self._start()]
        try:
            return lab.run(command, timeout=timeout)
        finally:
            lab.setup = before

    def dsdoctor(self, name, *arguments):
        allocate = ["salloc", "--quiet", f"--nodes={len(self.names)}"] * self.uses_slurm
        return Result(self.run([*allocate, DSDOCTOR, name, "--format", "json", *arguments]))

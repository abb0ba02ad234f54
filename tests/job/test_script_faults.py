"""What stops a script before its launch, and what only looks as if it would, against the real bash."""

import subprocess

import pytest
from machines import problems

JOB = "deepspeed --num_gpus 2 train.py --deepspeed_config ds.json"
# It stands for the job, and fails as the job would without its two files.
LAUNCHER = '#!/bin/sh\n[ $# -ge 5 ] && [ -f "$3" ] && [ -f "$5" ] && [ "${6:---x}" = --x ] && echo trained >&3\n'
SCRIPTS = [
    "if true; then\nJOB", "JOB\nif true; then", "JOB; if true; then", "for a in 1; do\nJOB", "echo 'open\necho'\nJOB",
    "fi\nJOB", "JOB\nfi", "JOB\nexit\nnotes (mine", "f() {\n}\nJOB", "echo (a)\nJOB", "A=(1 2)\nJOB",
    "shopt -s extglob\nls !(a) > /dev/null\nJOB", "cat <<E\nif\nE\nJOB", "case a in\na) JOB;;", "set -eu\necho $U\nJOB",
    "set -u\nJOB $U", "set -o nounset\nA=$1\nJOB", "set -u\nexport P=$PYTHONPATH:.\nJOB",
    "set -u\necho ${U:-a} ${U+b} $@ $* $# $RANDOM $IFS $SHLVL\nJOB", "set -u\nset +u\necho $U\nJOB",
    "set -u\n(echo $U)\nJOB", "set -u\nA=$(echo $U)\nJOB", "set -u\necho $U | cat\nJOB", "set -u\nJOB\necho $U",
    "set -u\n[[ -n ${U:-} && $U == a ]] && echo\nJOB", "set -u\ncat <<E\n$U\nE\nJOB",
    "set -u\nf() { echo $1; }\nf a\nJOB", "set -u\nf() { echo $1; }\nf\nJOB",
    "set -u\nif ls /absent; then echo $U; fi\nJOB", "set -u\nread -r A <<< a\necho $A\nJOB",
    "set -u\nbash -c 'echo $U; JOB'", "bash -uc 'echo $U; JOB'", "set -u\nL=()\necho \"${L[@]}\"\nJOB",
    "set -u\nf() { ls / > /dev/null && return; echo; }\nf\nJOB", ": ${U:?give it}\nJOB", "U=1\n: ${U:?}\nJOB",
    "set -e\nfalse\nJOB", "set -e\nfalse || true\nJOB", "set -e\nfalse && true\nJOB", "set -e\n! true\nJOB",
    "set -e\nif false; then :; fi\nJOB", "set -e\nwhile false; do :; done\nJOB", "set -e\nfalse | true\nJOB",
    "set -e\ni=0\n((i++))\nJOB", "set -e\ni=1\n((i++))\nJOB", "set -e\n[ -f absent ]\nJOB",
    "set -e\n[ -f ds.json ]\nJOB", "set -e\ntouch made\n[ -f made ]\nJOB",
    "set -e\nf() { false; true; }\nf || echo\nJOB", "set -e\nf() { return 1; }\nf\nJOB",
    "set -e\nf() { [ -f absent ] && echo; }\nf\nJOB", "set -e\nif true; then [ -f absent ] && echo; fi\nJOB",
    "set -e\n{ false && true; }\nJOB", "set -e\n(false)\nJOB", "set -e\nset +e\nfalse\nJOB",
    "set -e\nA=$(false; echo)\nJOB", "set -e\ncd absent\nJOB", "cd absent\nJOB", "cd absent || exit 1\nJOB",
    "set -e\nmkdir -p a\ncd a\ncd ..\nJOB", "set -e\ncd absent 2> /dev/null || true\nJOB", "cd bin\nJOB",
    "set -euo pipefail\nsource absent.sh\nJOB", "source absent/bin/activate\nJOB", "set -e\n. venv/bin/activate\nJOB",
    "set -e\necho A=1 > v.sh\n. ./v.sh\nJOB", "set -e\nabsent-program a\nJOB", "absent-program a\nJOB",
    "set -e\ncommand -v absent-program || true\nJOB",
    "set -e\nalias a=b\numask 022\ntrap : EXIT\nshopt -s nullglob\nwait\nJOB", "set -e\n./absent.sh\nJOB",
    "ln -s bin/inner link\ndeepspeed --num_gpus 2 link/../../train.py --deepspeed_config ds.json",
    "deepspeed --num_gpus 2 there/../../train.py --deepspeed_config ds.json", "cd there\ncd ..\nJOB",
    "deepspeed --num_gpus 2 there/../train.py --deepspeed_config ds.json", "printf \"\\²\" > log\nJOB", "JOB\r",
    "JOB --x\r", "JOB # it\r", "# it\r\nJOB", "A=1\r\nJOB --x $A\r", "set -e\r\n\r\nJOB --x 1\r",
    "deepspeed --num_gpus 2 \\\r\ntrain.py --deepspeed_config ds.json --x 1\r", "if true; then\r\nJOB --x 1\r\nfi\r",
    "C=ds.json\r\ndeepspeed --num_gpus 2 train.py --deepspeed_config $C --x 1\r",
]  # fmt: skip


def trains(project, command):
    project.write("bin/deepspeed", LAUNCHER)
    started = ["bash", "-c", f"exec 3>&1 > /dev/null; {command}"]
    done = subprocess.run(started, env=project.env, cwd=project.folder, capture_output=True, stdin=subprocess.DEVNULL)
    return b"trained" in done.stdout


@pytest.fixture
def project(project):
    project.write("train.py", "import deepspeed\n")
    (project.folder / "bin/inner").mkdir()
    (project.folder / "there").symlink_to("bin/inner")
    return project


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_verdict_is_that_of_bash(project, script):
    report = project.judged(text=script.replace("JOB", JOB) + "\n")
    assert (report.verdict == "ready") == trains(project, "bash run.sh"), problems(report)


@pytest.mark.parametrize("start", ["sh run.sh", "bash run.sh", "./run.sh", "bash -eu run.sh"])
@pytest.mark.parametrize("script", ["#!/bin/sh\nA=(1)\nJOB", "#!/bin/bash\r\nJOB", "#!/bin/bash\necho $U\nJOB"])
def test_the_shell_that_reads_it_decides(project, start, script):
    project.write("run.sh", script.replace("JOB", JOB) + "\n").chmod(0o755)
    assert (project.judged(start).verdict == "ready") == trains(project, start)


def test_a_syntax_error_is_named_with_its_line_even_in_ci(project):
    cause = project.check(text=f"A=1\necho (\n{JOB}\n").cause
    assert (cause.id, cause.location.line) == ("job.script-stops", 2)


def test_a_variable_that_another_machine_may_set_does_not_block(project):
    assert project.check(text=f"set -u\necho $U\n{JOB}\n").verdict == "ready"
    report = project.judged(text=f"#SBATCH -N 1\nset -eu\necho $SLURM_GPUS $TMPDIR\ncd /absent\nabsent\n{JOB}\n")
    assert report.verdict == "ready"


def test_braces_are_within_the_step_limit(project):
    with pytest.raises(Exception, match="steps to follow"):
        project.job(text=f"echo {'{a,b}' * 22}\n{JOB}\n")

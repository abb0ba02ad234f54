import socket

import pytest
from jobs import TRAIN, source
from machines import advice, problems

PARSER = source("train_with_arguments.py")
WITHOUT_RANK = PARSER.replace('parser.add_argument("--local_rank", type=int, default=-1)\n', "")
ARGUMENTS = "train.py --deepspeed_config ds.json"


def test_a_healthy_job_has_no_problem(project):
    assert problems(project.check(TRAIN)) == problems(project.judged(TRAIN)) == {}


@pytest.mark.parametrize(
    ("command", "id", "status", "said"),
    [
        (f"deepspeed --num-gpus 2 {ARGUMENTS}", "launch.bad-arguments", "fail", "Did you mean --num_gpus"),
        (f"deepspeed --nproc_per_node 2 {ARGUMENTS}", "launch.bad-arguments", "fail", "no flag --nproc_per_node"),
        (f"deepspeed --num_gpus {ARGUMENTS}", "launch.bad-arguments", "fail", "not a number"),
        (f"deepspeed --num_nodes 2 {ARGUMENTS}", "launch.bad-arguments", "fail", "no hostfile"),
        (f"torchrun --nnodes --nproc_per_node 2 {ARGUMENTS}", "launch.bad-arguments", "fail", "--nnodes has no value"),
        (f"deepspeed -i localhost:0-1 {ARGUMENTS}", "launch.include-visible-devices", "fail", "'0-1'"),
        (f"deepspeed -i worker:0 {ARGUMENTS}", "launch.include-visible-devices", "fail", "only host is localhost"),
        (f"deepspeed -i localhost:0 --num_gpus 1 {ARGUMENTS}", "launch.include-visible-devices", "fail", "cannot be"),
        (f"CUDA_VISIBLE_DEVICES=GPU-a deepspeed {ARGUMENTS}", "launch.include-visible-devices", "fail", "GPU-a"),
        (f"CUDA_VISIBLE_DEVICES=1 deepspeed --num_gpus 1 {ARGUMENTS}", "launch.include-visible-devices", "warn", "=1"),
        (f"deepspeed -i localhost:1,2 {ARGUMENTS}", "launch.include-visible-devices", "fail", "counts 2 GPUs"),
        (f"deepspeed --num_gpus 4 {ARGUMENTS}", "launch.too-many-ranks", "fail", "4 ranks"),
        (f"torchrun --nproc_per_node 3 {ARGUMENTS}", "launch.too-many-ranks", "fail", "has 2 GPUs"),
        (f"{TRAIN} --master_port 1", "launch.flag-after-script", "fail", "--master_port comes after"),
        (f"{TRAIN} --wrokers 1", "launch.argument-unknown", "fail", "Did you mean --workers"),
        (f"{TRAIN} --workers two", "launch.argument-unknown", "fail", "invalid int value"),
        (f"{TRAIN} --deepspeed ds.json", "launch.argument-unknown", "fail", "unrecognized argument 'ds.json'"),
        ("deepspeed train.py --deepspeed", "config.file-not-found", "fail", "no --deepspeed_config"),
        (f"python {ARGUMENTS}", "launch.mpi4py-missing", "fail", "`python` does not set"),
        (f"python -m torch.distributed.launch {ARGUMENTS}", "launch.local-rank-arg", "fail", "--local-rank=N"),
        (f"deepspeed -H absent {ARGUMENTS}", "launch.fewer-nodes", "warn", "only warns"),
        (f"/absent/deepspeed {ARGUMENTS}", "launch.command-not-found", "fail", "not a program"),
    ],
)
def test_a_fault_in_the_command_is_the_one_finding(project, command, id, status, said):
    report = project.judged(command)
    assert problems(report) == {id: status} and said in report.problems[0].summary and advice(report)


@pytest.mark.parametrize(
    "command",
    [
        f"CUDA_VISIBLE_DEVICES=0,1 deepspeed --num_gpus 2 {ARGUMENTS}",
        f"RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=h MASTER_PORT=1 python {ARGUMENTS}",
        f"python -m torch.distributed.launch --use-env {ARGUMENTS}",
        f"{TRAIN} --work=1",
    ],
)
def test_look_alikes_pass(project, command):
    assert problems(project.judged(command)) == {}


@pytest.mark.parametrize(
    ("change", "is_sure"),
    [
        (("", ""), True),
        (("parse_args()", "parse_known_args()[0]"), False),
        (("parse_args()", "parse_args(mine)"), False),
        (("args = parser", "add_more(parser)\nargs = parser"), False),
        (("args = parser", "for name in NAMES:\n    parser.add_argument(name)\nargs = parser"), False),
        (("args = parser", "sys.argv.pop(1)\nargs = parser"), False),
        (("args = parser", "parser.add_argument('rest', nargs=argparse.REMAINDER)\nargs = parser"), False),
        (("args = parser", "parser.add_argument('--local_rank_id')\nargs = parser"), False),
        (("ArgumentParser()", "ArgumentParser(parents=[base])"), False),
        (("args = parser", "if alone:\n    args = parser"), False),
    ],
)
def test_the_rank_flag_fails_only_when_the_parser_surely_refuses_it(project, change, is_sure):
    project.write("train.py", WITHOUT_RANK.replace(*change))
    assert (problems(project.judged(TRAIN)).get("launch.local-rank-arg") == "fail") is is_sure


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a slots=1\nb:2\n", "hosts:2"),
        ("a slots=1\na slots=1\n", "twice"),
        ("# none\n", "no host"),
        ("\ufeffa slots=1\n", "byte order mark"),
    ],
)
def test_a_hostfile_that_the_launcher_refuses(project, text, said):
    report = project.check(hostfile=project.write("hosts", text), config="ds.json")
    assert problems(report) == {"launch.hostfile-invalid": "fail"} and said in report.headline


def test_a_busy_port_blocks_and_one_in_time_wait_does_not(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"deepspeed --master_port {server.getsockname()[1]} {ARGUMENTS}"
        assert problems(project.check(command, static=False, only="launch.port"))["launch.port-in-use"] == "fail"
        assert "launch.port-in-use" not in problems(project.check(f"srun {command}", static=False))
        with socket.create_connection(server.getsockname()):
            server.accept()[0].close()
    assert "launch.port-in-use" not in problems(project.check(command, static=False))


def test_a_batch_job_is_not_judged_by_the_login_nodes_hardware(project):
    login = {"machine": {"shm": {"size": 1 << 20, "free": 1 << 20}}, "devices": None, "deepspeed": {"has_gpu": False}}
    report = project.judged(text=f"#SBATCH --gres=gpu:2\n{TRAIN} --workers 2", facts=login)
    assert (report.verdict, problems(report)) == ("ready", {})
    assert "; hardware, port and /dev/shm" in report.headline
    assert report.advised[0].fixes[0].commands == (f"dsdoctor check -- {TRAIN} --workers 2 || exit",)


def test_plain_deepspeed_in_a_two_node_allocation(project):
    assert problems(project.judged(text=f"#SBATCH -N2\n{TRAIN}")) == {"launch.fewer-nodes": "warn"}


def test_after_a_module_load_only_what_depends_on_it_is_softened(project):
    text = f"module load cuda\n{TRAIN}"
    report = project.check(text=text, static=False)
    assert (report.verdict, problems(report)["torch.missing"]) == ("ready", "warn")
    assert "what depends on `module load cuda`" in report.headline
    project.write("ds.json", {"train_batch_size": 3})
    assert project.check(text=text, static=False).cause.id == "config.batch-size-mismatch"


def test_a_file_that_an_earlier_command_may_make_is_only_a_warning(project):
    launch = "deepspeed train.py --deepspeed_config made.json"
    assert problems(project.judged(launch))["config.file-not-found"] == "fail"
    assert problems(project.judged(text=f"python make.py\n{launch}"))["config.file-not-found"] == "warn"


def test_a_script_that_exits_first(project):
    text = f'if [ -z "$1" ]; then echo usage; exit 1; fi\n{TRAIN}'
    assert problems(project.judged(text=text)) == {"job.script-exits": "fail"}
    assert problems(project.judged("argument", text=text)) == {}


def test_a_fault_in_any_launch_blocks(project):
    report = project.check(text=f"{TRAIN}\n{TRAIN} --unheard")
    assert (report.verdict, str(report.cause.location)) == ("blocked", "run.sh:2")


def test_min_gpus(project):
    assert problems(project.judged(TRAIN, facts={"job": {"min_gpus": 2}})) == {}
    assert problems(project.judged(TRAIN, facts={"job": {"min_gpus": 3}})) == {"accelerator.too-few-gpus": "fail"}


def test_a_fault_in_an_op_that_may_not_be_needed_is_a_warning(project):
    broken = {"ops": [{"name": "fused_adam", "source": "absent"}]}
    project.write("vague.py", "run()")
    assert problems(project.judged("deepspeed vague.py", facts=broken)) == {
        "ops.not-supported": "warn",
        "job.optimizer-unknown": "warn",
    }

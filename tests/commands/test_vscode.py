"""From a job to configurations, and the review of those that people wrote."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from jobs import CONFIG, TRAIN

import dsdoctor

SAMPLES = Path(__file__).parents[1] / "data/samples"
FILE = ".vscode/launch.json"
SCRIPT = ["train.py", "--deepspeed_config", "ds.json"]


def setup(project, command="", text=None, **options):
    script = text and project.write("run.sh", text).name
    return dsdoctor.vscode(command=shlex.split(command), script=script, env=project.env, cwd=project.folder, **options)


def review(project, *configurations):
    usual = {"type": "debugpy", "request": "launch", "module": "deepspeed.launcher.runner", "args": SCRIPT}
    listed = [{"name": f"c{number}", **usual, **each} for number, each in enumerate(configurations)]
    project.write(FILE, {"configurations": [{k: v for k, v in each.items() if v is not None} for each in listed]})
    report = dsdoctor.review_launch_json(env=project.env, cwd=project.folder)
    return {each.id: each.status.value for each in report.problems}


def test_a_script_becomes_a_configuration_that_passes_review(project):
    project.env.update(CUDA_HOME="/opt/cuda", EDITOR="vi", NCCL_DEBUG="INFO")
    text = 'export PYTHONPATH="$PWD/src"; unset NCCL_DEBUG\ndeepspeed train.py --deepspeed_config="$PWD/ds.json"'
    (made,) = setup(project, text=text).configurations
    assert (made["module"], made["cwd"]) == ("deepspeed.launcher.runner", "${workspaceFolder}")
    assert made["args"] == ["train.py", "--deepspeed_config=${workspaceFolder}/ds.json"]
    assert made["env"].pop("PATH").endswith(":${env:PATH}")
    assert made["env"] == {"CUDA_HOME": "/opt/cuda", "PYTHONPATH": "${workspaceFolder}/src", "NCCL_DEBUG": None}
    assert dsdoctor.review_launch_json(env=project.env, cwd=project.folder).problems == ()


@pytest.mark.parametrize(
    ("command", "ranks", "module", "flags"),
    [
        ("deepspeed --include localhost:4,5,6", 2, "deepspeed.launcher.runner", "--include localhost:4,5"),
        ("CUDA_VISIBLE_DEVICES=4,5,6 deepspeed", 2, "deepspeed.launcher.runner", ""),
        ("deepspeed -H hosts --num_nodes 2", None, "deepspeed.launcher.runner", "--num_gpus 4 --master_port 29500"),
        ("torchrun --nnodes 2 --nproc-per-node 4 --rdzv_endpoint n1:7", 1, "torch.distributed.run", "--nproc_per_node 1 --master_port 7"),
        ("python -m torch.distributed.launch --use-env", None, "torch.distributed.launch", "--use-env"),
        ("accelerate launch --multi_gpu --num_processes 8", 1, "accelerate.commands.launch", "--num_processes 1"),
        ("srun -N 2 --ntasks-per-node 2 python", None, "torch.distributed.run", "--nproc_per_node 2 --master_port 29500"),
    ],
)  # fmt: skip
def test_the_job_is_brought_to_one_machine(project, command, ranks, module, flags):
    project.write("hosts", "n1 slots=4\nn2 slots=4\n")
    (made,) = setup(project, f"{command} {shlex.join(SCRIPT)}", ranks=ranks).configurations
    assert (made["module"], made["args"]) == (module, [*flags.split(), *SCRIPT])
    assert made["env"].get("CUDA_VISIBLE_DEVICES") == ("4,5" if "CUDA" in command else None)


def test_several_launches_get_names_and_ports_of_their_own_and_are_not_doubled(project):
    text = "for seed in 1 2; do deepspeed train.py --seed $seed; done\ntorchrun train.py\n"
    first = setup(project, text=text)
    assert [each["name"] for each in first.configurations] == [f"run.sh {n}: train.py" for n in (1, 2, 3)]
    assert [each["args"][1] for each in first.configurations] == ["--seed", "29501", "29502"]
    assert setup(project, text=text).text == first.text == (project.folder / FILE).read_text()


def test_fewer_ranks_may_break_the_batch(project):
    project.write("ds.json", {**CONFIG, "train_batch_size": 8, "gradient_accumulation_steps": 1})
    assert setup(project, TRAIN, ranks=2).notes == ()
    (note,) = setup(project, TRAIN, ranks=1).notes
    assert "batch arithmetic breaks" in note and '"train_batch_size": 4' in note


def test_secrets_become_references_and_settings_stay(project):
    project.env["MY_AUTH"] = "sesame1"
    text = (
        "export HF_TOKEN=sesame2 https_proxy=http://me:sesame3@proxy:1; PASSWORD=sesame4\n"
        f"deepspeed train.py --a x-$MY_AUTH --hub_token=$HF_TOKEN --api-key sesame5 --b hf_{'sesame6' * 4} --c $PASSWORD"
        " wandb.api_key=sesame7 --d '{\"password\": \"sesame8\"}' --eos_token '</s>' --use_auth_token True --input_key text"
    )
    made = setup(project, text=text)
    assert "sesame" not in made.text + str(made.notes) and "HF_TOKEN" in made.notes[0]
    arguments = made.configurations[0]["args"]
    assert arguments[1:6] == ["--a", "x-${env:MY_AUTH}", "--hub_token=${env:HF_TOKEN}", "--api-key", "${env:API_KEY}"]
    assert arguments[-6:] == ["--eos_token", "</s>", "--use_auth_token", "True", "--input_key", "text"]


def test_what_cannot_be_known_is_said(project):
    made = setup(project, text="module load cuda\ntorchrun --master_port $(shuf -i 1-9 -n 1) train.py --out $(date)")
    assert made.configurations[0]["args"] == ["--master_port", "29500", "train.py", "--out", "${env:OUTPUT_OF_DATE}"]
    assert "DATE cannot be known" in made.notes[0] and "`module load cuda`" in made.notes[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("$(date +%s)", "$(date +%F)"),
        ("$(mktemp)", "$(mktemp)"),
        ("$(f a)", "$(f b)"),
        ("$((RANDOM % 9))", "$((RANDOM + 1))"),
        ("${U%.*}", "${U##*/}"),
        ("$U", "${#U}"),
        ("${M[a]}", "${M[b]}"),
    ],
)
def test_each_value_that_is_not_known_has_a_name_of_its_own(project, first, second):
    text = "f() { echo $1 | sed s/a/c/; }; U=$(whoami); declare -A M=([a]=1 [b]=2)\n"
    text += f"A={first}\nB={second}\ndeepspeed train.py $A $B $A\ndeepspeed train.py $B"
    both, later = setup(project, text=text).configurations
    one, other, again = both["args"][-3:]
    assert one == again != other == later["args"][-1] and one.startswith("${env:") and other.startswith("${env:")


def test_a_space_after_a_backslash_is_said(project):
    (note,) = setup(project, text="deepspeed train.py \\ \n  --lr 1\n").notes
    assert "A space follows a backslash" in note


def test_a_configuration_that_is_no_training_job_stops_nothing(project):
    assert review(project, {"module": "pip", "args": ["install", "numpy"]}) == {}
    assert len(json.loads(setup(project, TRAIN).text)["configurations"]) == 2


def test_text_that_the_editor_would_run_or_replace_is_refused(project):
    with pytest.raises(dsdoctor.UsageError, match="VS Code would replace"):
        setup(project, "deepspeed train.py '${command:workbench.action.quit}'")
    assert setup(project, "deepspeed train.py 'dir=${now:%Y}'").configurations[0]["args"][-1] == "dir=${now:%Y}"


def test_a_file_that_does_not_parse_is_left_alone_and_a_link_stays_one(project):
    path = project.write(FILE, '{\n"configurations": [\n{"a" 1}]}')
    with pytest.raises(dsdoctor.UsageError, match="line 3"):
        setup(project, TRAIN)
    assert path.read_text().endswith("1}]}")
    path.unlink()
    path.symlink_to(project.write("shared.json", "{}"))
    setup(project, TRAIN)
    assert path.is_symlink() and json.loads(path.read_text())["configurations"]


def test_the_sample_is_reviewed(project):
    shutil.copy(SAMPLES / "launch.json", project.write(FILE, ""))
    report = dsdoctor.review_launch_json(env=project.env, cwd=project.folder)
    assert (report.cause.id, report.cause.location.line) == ("debugger.joined-arguments", 11)
    assert ("debugger.tilde", "warn") in [(each.id, each.status) for each in report.problems]


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, {}),
        ({"module": None, "program": "${file}", "args": "--lr 1"}, {}),
        ({"args": ["--launcher_args", "-x y", *SCRIPT]}, {}),
        ({"module": None, "program": "/gone/bin/deepspeed"}, {"debugger.path-missing": "fail"}),
        ({"module": "torchrun"}, {"debugger.module-wrong": "fail"}),
        ({"subProcess": False}, {"debugger.subprocess-off": "fail"}),
        ({"type": "python"}, {"debugger.old-type": "warn"}),
        ({"args": [*SCRIPT, "--num_gpus", "2"]}, {"launch.flag-after-script": "fail"}),
        ({"args": ["--nproc_per_node", "2", *SCRIPT]}, {"launch.bad-arguments": "fail"}),
        ({"module": "torch.distributed.launch"}, {"launch.local-rank-arg": "warn"}),
        ({"module": None, "program": "bin/deepspeed", "python": "/bin/sh"}, {"debugger.other-environment": "fail"}),
    ],
)
def test_each_mistake(project, changes, found):
    assert review(project, changes) == found


def test_ports_clash_and_a_review_holds_no_secret(project):
    assert review(project, {}, {"args": ["--master_port=29501", *SCRIPT]}) == {}
    assert review(project, {}, {"module": "torch.distributed.run"}) == {"debugger.port-clash": "warn"}
    review(project, {"args": ["train.py", "--hub_token sesame1"], "env": {"HF_TOKEN": "sesame2"}})
    assert "sesame" not in json.dumps(dsdoctor.review_launch_json(env=project.env, cwd=project.folder).to_json())


def test_check_judges_one_as_a_job(project):
    project.write("ds.json", {**CONFIG, "train_batch_size": 5})
    review(project, {"args": ["--num_gpus", "2", *SCRIPT]}, {})
    assert project.check(launch_json=FILE, name="c0").cause.id == "config.batch-size-mismatch"
    with pytest.raises(dsdoctor.UsageError, match="'c0' and 'c1'"):
        project.check(launch_json=FILE)

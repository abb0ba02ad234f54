import json
import shutil

import pytest
import yaml
from jobs import DATA

from dsdoctor import UsageError
from dsdoctor.facts.job import Elsewhere

YAML = "distributed_type: DEEPSPEED\nnum_processes: 4\nmixed_precision: bf16\ndeepspeed_config:\n  zero_stage: 3\n"


@pytest.mark.parametrize(
    ("command", "launcher", "ranks", "port", "rank_flag"),
    [
        ("deepspeed --num_gpu=2 --master_port 1234 train.py -x", "deepspeed", 2, 1234, True),
        ("ds -i localhost:0,2,2 --no_local_rank train.py -x", "deepspeed", 2, 29500, False),
        ("python -u -m deepspeed.launcher.runner train.py -x", "deepspeed", None, 29500, True),
        ("env CUDA_VISIBLE_DEVICES=1,3,5 nohup deepspeed train.py -x", "deepspeed", 3, 29500, True),
        ("CUDA_VISIBLE_DEVICES=1 timeout -s 9 60 deepspeed train.py -x", "deepspeed", 1, 29500, True),
        ("torchrun --nnodes 2 --nproc-per-node 4 --node_rank 1 train.py -x", "torchrun", 8, None, False),
        ("torchrun --standalone --nproc_per_node=2 train.py -x", "torchrun", 2, None, False),
        ("torchrun --nnodes 1:4 --rdzv_backend c10d train.py -x", "torchrun", None, None, False),
        ("python3 -m torch.distributed.run --rdzv_endpoint h:7 train.py -x", "torchrun", 1, 7, False),
        (
            "python -m torch.distributed.launch --nproc_per_node 2 train.py -x",
            "torch.distributed.launch",
            2,
            29500,
            True,
        ),
        ("accelerate launch --config_file a.yaml train.py -x", "accelerate", 4, 29500, False),
        (
            "accelerate launch --config-file a.yaml --num_processes 2 --main_process_port 0 train.py -x",
            "accelerate",
            2,
            None,
            False,
        ),
        ("python -m debugpy --listen 1 --wait-for-client bin/torchrun train.py -x", "torchrun", 1, 29500, False),
        ("python train.py -x", "python", 1, None, False),
        ("srun -N2 --gres gpu:2 -l torchrun --nnodes 2 --nproc_per_node 2 train.py -x", "torchrun", 4, 29500, False),
        ("mpirun -np 4 -x A python train.py -x", "python", 4, None, False),
        ("bash -c 'cd . && deepspeed --num_gpus 3 train.py -x'", "deepspeed", 3, 29500, True),
        ("'deepspeed --num_gpus 3 train.py -x'", "deepspeed", 3, 29500, True),
    ],
)
def test_one_model_for_every_launcher(project, command, launcher, ranks, port, rank_flag):
    project.write("a.yaml", YAML)
    launch = project.job(command).launch
    assert (launch.launcher, launch.ranks, launch.port, launch.rank_flag) == (launcher, ranks, port, rank_flag)
    assert (launch.script, launch.arguments, launch.refusals) == ("train.py", ("-x",), ())


def test_ranks_get_the_launchers_slots_and_the_scripts_folder(project):
    project.write("src/main.py", "")
    (plan,) = project.plans("CUDA_VISIBLE_DEVICES=7 deepspeed --include localhost:2,3 src/main.py")
    assert plan.env["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert plan.import_folders == [str(project.folder), str(project.folder / "src")]
    assert project.plans("torchrun src/main.py")[0].import_folders == [str(project.folder / "src")]


@pytest.mark.parametrize(
    ("flags", "ranks"), [("", 6), ("--num_nodes 1", 4), ("--num_gpus 1", 2), ("-e a:0", 5), ("-i b", 2), ("-e b", 4)]
)
def test_a_hostfile_gives_the_ranks(project, flags, ranks):
    project.write("hosts", "# two\r\na slots=4 # trailing\r\n\r\nb\tslots=2\r\n")
    assert project.job(f"deepspeed -H hosts {flags} train.py").launch.ranks == ranks


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("deepspeed -H hosts --include idle", "--include leaves no slot"),
        ("deepspeed --master_port 70000", "ports end at 65535"),
        ("accelerate launch --main_process_port 70000", "ports end at 65535"),
        ("torchrun --nproc_per_node 0", "1 or more"),
    ],
)
def test_a_number_that_the_launcher_cannot_use(project, command, said):
    project.write("hosts", "busy slots=2\nidle slots=0\n")
    (refusal,) = project.job(f"{command} train.py").launch.refusals
    assert said in refusal.text


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("DEEPSPEED", "deepspeed", 1, "in capitals"),
        ("bf16", "no", 3, "with the quotes"),
        ("bf16", "bfloat16", 3, "not one of"),
        ("  zero_stage", "zero_stage", 5, "indented under deepspeed_config"),
        ("mixed_precision: bf16", "gpu_ids: [0, 1]", 3, "must be text"),
    ],
)
def test_a_slip_in_accelerates_yaml(project, old, new, line, said):
    project.write("a.yaml", YAML.replace(old, new))
    (refusal,) = project.job("accelerate launch --config_file a.yaml trainer.py").launch.refusals
    assert (said in refusal.text, refusal.location.line) == (True, line)


def test_what_accelerate_forgives_in_its_yaml(project):
    project.write("a.yaml", YAML.replace("bf16", "BF16"))
    job = project.job("accelerate launch --config_file a.yaml trainer.py")
    assert (job.launch.refusals, job.config.get("bf16.enabled")) == ((), True)
    project.write("a.yaml", YAML.replace("bf16", "no") + "gpu_ids: 0\n")
    flags = "--mixed_precision bf16 --gpu_ids 0"
    assert project.job(f"accelerate launch --config_file a.yaml {flags} trainer.py").launch.refusals == ()


def test_settings_in_json_may_be_indented_with_tabs(project):
    project.write("a.json", json.dumps(yaml.safe_load(YAML), indent="\t"))
    job = project.job("accelerate launch --config_file a.json trainer.py")
    assert (job.launch.refusals, job.launch.ranks, str(job.config.at("zero_optimization.stage"))) == ((), 4, "a.json:6")
    project.write("arguments.json", json.dumps({"deepspeed": "ds.json"}, indent="\t"))
    assert project.job("deepspeed trainer.py arguments.json").config.location.file == "ds.json"


def test_accelerate_composes_a_config_from_its_yaml(project):
    project.write("a.yaml", "\ufeff" + (YAML + "  offload_optimizer_device: cpu  # 注释\n").replace("\n", "\r\n"))
    job = project.job("accelerate launch --config_file a.yaml trainer.py")
    assert (job.config.get("zero_optimization.stage"), job.config.get("bf16.enabled")) == (3, True)
    assert (job.needed_ops, str(job.config.at("zero_optimization.stage"))) == (("cpu_adam",), "a.yaml:5")


def test_a_job_runs_elsewhere_only_outside_its_allocation(project):
    batch = "#!/bin/bash\n#SBATCH -N 2\n#SBATCH --gres=gpu:a100:4\n"
    batch += "srun torchrun --nnodes $SLURM_NNODES --nproc_per_node $SLURM_GPUS_ON_NODE train.py"
    job = project.job(text=batch)
    assert (job.elsewhere, job.launch.ranks, job.wants_gpus) == (Elsewhere.SLURM, 8, True)
    assert project.job("sbatch -N 3 run.sh").launch.ranks == 12
    assert project.job("srun deepspeed train.py").elsewhere
    project.env.update(SLURM_JOB_ID="7", SLURM_NNODES="2", SLURM_GPUS_ON_NODE="1", SLURM_JOB_NODELIST="far[1-2]")
    assert project.job("srun deepspeed train.py").elsewhere and not project.job("deepspeed train.py").elsewhere
    project.env.update(SLURMD_NODENAME="far1")
    assert not project.job(text=batch).elsewhere


@pytest.fixture
def samples(project):
    shutil.copytree(f"{DATA}/samples", project.folder, dirs_exist_ok=True)
    return project


def test_the_sft_sample(samples):
    launch = samples.job(script="sft.sh").launch
    assert (launch.launcher, launch.slots, launch.discards_visible_devices) == ("deepspeed", (0, 1, 2), "4,5,6")
    assert launch.arguments == (
        *("--model_name_or_path", "/data/模型/opt 1.3b", "--gradient_accumulation_steps", "2", "--zero_stage", "2"),
        *("--deepspeed", "--output_dir", "./out"),
    )
    assert samples.job("out 3", script="sft.sh").launch.arguments[5] == "3"


def test_the_pretrain_sample(samples):
    (plan,) = samples.plans(script="pretrain.sh")
    launch = plan.job.launch
    assert (launch.ranks, launch.port, launch.rank_flag, plan.env["OMP_NUM_THREADS"]) == (8, 39500, False, "1")
    assert (
        "|".join(launch.arguments) == "--save_dir|./runs/vit base|--betas|0.9|0.95|--weight_decay|0.|--select_layer|-2"
    )


def test_the_sbatch_sample(samples):
    job = samples.job(script="train.sbatch")
    assert (job.launch.ranks, job.config.location.file, job.needed_ops) == (2, "zero3_auto.json", ("cpu_adam",))
    assert [note.text for note in job.script_notes] == [
        "module load gcc/7.3.1",
        "module load cuda/11.8",
        "source activate llm",
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"config": "absent.json"}, "does not exist"),
        ({"config": "bin"}, "is a folder"),
        ({"script": "absent.sh"}, "no such file"),
        ({"script": "train.py"}, "not a shell script"),
        ({"text": "echo only"}, "reaches no deepspeed"),
        ({"model": "./absent"}, "does not exist"),
        ({"ranks": 0}, "--ranks must be"),
    ],
)
def test_an_input_that_cannot_be_opened_is_wrong_usage(project, options, said):
    with pytest.raises(UsageError, match=said):
        project.job(**options)

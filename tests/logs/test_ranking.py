"""Cause and effect, whatever the order; and messages that only look like a cause."""

import itertools

import pytest

import dsdoctor

SITE = "/opt/env/lib/python3.11/site-packages"
TIMEOUT = "[rank1]:[E101 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9,\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
STEPS = "{'loss': 1.5, 'epoch': 0.1}\n" * 5
KILLED = "[2026-01-01] [ERROR] [launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -9\n"


def raised(message, *paths, rank=0, top="<module>"):
    frames = [f'  File "/p/train.py", line 9, in {top}', "    main()"]
    frames += (line for path in paths for line in (f'  File "{path}", line 5, in call', "    call()"))
    lines = ["Traceback (most recent call last):", *frames, *message.split("\n")]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


def first(text):
    report = dsdoctor.explain(text=text)
    return report.exit_status, report.cause and report.cause.id


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TIMEOUT * 50 + raised(OOM), (1, "cuda.out-of-memory")),
        (TIMEOUT * 50 + raised("KeyError: 'x'"), (3, "log.exception")),
        (TIMEOUT + KILLED, (1, "system.host-oom")),
        (raised("KeyError: 'x'") + KILLED, (3, "log.exception")),
        ("slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2026-01-01T00:00 DUE TO TIME LIMIT ***\n" + KILLED, (3, "log.stopped")),
        (raised(OOM, top="step") + STEPS, (0, None)),
        (raised(OOM, top="step") + STEPS + raised("KeyError: 'x'"), (3, "log.exception")),
        (raised(OOM) + STEPS, (1, "cuda.out-of-memory")),  # Its buffered output came late.
        (raised(OOM) + KILLED + STEPS + "Process 7 exits successfully.\n", (0, None)),  # Restarted.
        (raised(OOM) + KILLED + "wandb:   train_runtime 10.0\nProcess 7 exits successfully.\n", (1, "cuda.out-of-memory")),
        ("run.sh: line 9: nvcc: command not found\n" + raised("KeyError: 'x'"), (3, "log.exception")),
        ("ConnectionResetError(104, 'Connection reset by peer') thrown while requesting\n" + STEPS + "MeanError: 0.3\n", (0, None)),
        (TIMEOUT + "*** STEP 5.0 ON n1 CANCELLED AT 2026-01-01T00:00 ***\nsrun: error: n2: task 2: Killed\n", (1, "nccl.timeout")),
        (TIMEOUT + raised("SignalException: Process 12 got signal: 15"), (1, "nccl.timeout")),
        (raised("Timeout: lock not acquired"), (3, "log.exception")),
        ("bash: ./run.sh: /bin/bash\r: bad interpreter: No such file or directory\n", (1, "job.script-line-ends")),
        ('{"msg":"Traceback (most recent call last):\\n  File \\"a.py\\", line 1, in f\\nKeyError: \\ud83d\\n"}', (3, "log.exception")),
        (raised("TypeError: unsupported operand type(s) for +: 'int' and 'str'", f"{SITE}/deepspeed/a.py", "/p/loss.py"), (3, "log.exception")),
        ("WARNING: CUDA out of memory, so the batch is halved\n", (0, None)),
        (raised("ModuleNotFoundError: No module named 'utils'"), (3, "log.exception")),
        (raised("ModuleNotFoundError: No module named 'cpuinfo'", f"{SITE}/deepspeed/a.py").replace("call()", "import cpuinfo"), (1, "deps.package-missing")),
        (raised("ModuleNotFoundError: No module named 'utils'", f"{SITE}/torch/serialization.py"), (3, "log.exception")),
        (raised("TypeError: '>' not supported between instances of 'str' and 'int'"), (3, "log.exception")),
        (raised("ValidationError: 1 validation error for Row\nx\n  Extra inputs are not permitted"), (3, "log.exception")),
        (raised("OSError: [Errno 98] Address already in use", "/p/serve.py"), (3, "log.exception")),
        ("FAILED: a.o\n/x/a.cpp:3:1: error: expected ';'\n" + raised("RuntimeError: Error building extension 'a'"), (3, "ops.build-failed")),
        ("a.h:12:10: 致命错误：Python.h：没有那个文件或目录\n", (1, "toolchain.python-headers-missing")),  # noqa: RUF001
        ("Using /c/torch_extensions/py311_cu121 as PyTorch extensions root...\n", (1, "ops.stale-lock")),
        ("Using /c as PyTorch extensions root...\nBuilding extension module cpu_adam...\nUsing /c as PyTorch extensions root...\n", (0, None)),
        ("│   41 │   raise RuntimeError('Ninja is required to load C++ extensions')  │\nKeyError: 'x'\n", (3, "log.exception")),
    ],
)  # fmt: skip
def test_the_cause(text, expected):
    assert first(text) == expected


TQDM = "\r{label} {done}%|██        | {done}/100 [00:01<00:09, 9.0it/s]"
BARS = [TQDM, TQDM[1:] + "\n", TQDM[1:], "\r{label} {done}it [00:01, 9.0it/s]", "{label} ━━━╸━━━━ {done}/100 0:00:01\n"]


def drawn(bar, label="", counts=range(1, 6)):
    return "".join(bar.format(label=label, done=done) for done in counts) + "\n"


@pytest.mark.parametrize("bar", BARS)
@pytest.mark.parametrize("label", ["", "Epoch 2:", "Map:"])
def test_a_bar_that_moves_on_shows_that_the_job_lived(bar, label):
    scare = raised(OOM, top="step")
    assert first(scare + drawn(bar, label)) == (0, None)
    assert first(drawn(bar, label) + scare + drawn(bar, label, [5] * 4)) == (1, "cuda.out-of-memory")
    assert first(raised(OOM) + drawn(bar, label)) == (1, "cuda.out-of-memory")


def test_other_ranks_loading_do_not_outlive_an_error():
    loading = drawn(TQDM, "Loading checkpoint shards:")
    error = "a.h:1:1: fatal error: Python.h: No such file or directory\n"
    assert first(error + loading + "Killing subprocess 7\n") == (1, "toolchain.python-headers-missing")
    assert first("slurmstepd: error: Detected 1 oom-kill event(s)\n" + loading) == (1, "system.host-oom")
    assert first(error + drawn(TQDM) + raised("RuntimeError: shapes", f"{SITE}/torch/a.py")) == (3, "log.exception")


WARNINGS = [
    "[2026-01-01 10:00:00,000] [WARNING] [stage3.py:1:step] The cache was flushed.",
    "[rank0]: /p/a.py:3: UserWarning: this is slow",
    "W0101 10:00:00.000000 7 run.py:1] Setting the threads to 1",
]


@pytest.mark.parametrize("warning", WARNINGS)
@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (f"[rank1]: {OOM}", (1, "cuda.out-of-memory")),
        (f" [rank1]: {OOM}", (1, "cuda.out-of-memory")),
        (f"[1,1]<stderr>:{OOM}", (1, "cuda.out-of-memory")),
        (OOM, (1, "cuda.out-of-memory")),
        ("KeyError: 'x'", (3, "log.exception")),
        (raised("KeyError: 'x'", rank=1), (3, "log.exception")),
        (KILLED, (1, "system.host-oom")),
        ("slurmstepd: error: Detected 1 oom-kill event(s)", (1, "system.host-oom")),
        (f" and retrying after {OOM}", (0, None)),
        (" after requests.exceptions.ConnectionError: CustomRuntimeError: x", (0, None)),
        (" [rank1]: CUDA out of memory, so the batch is halved", (0, None)),
    ],
)
def test_an_error_that_is_glued_to_a_warning(warning, error, expected):
    assert first(warning + error) == expected


def test_a_glued_error_is_quoted_alone_with_its_own_rank():
    report = dsdoctor.explain(text=f"node1: {WARNINGS[1]}[rank1]: {OOM}")
    assert report.cause.evidence == (f"text:1 (rank 1 on node1): {OOM}",)


USING = "Using /c as PyTorch extensions root...\n"
BUILDING = USING + "Emitting ninja build file /c/build.ninja...\nBuilding extension module cpu_adam...\n"
BUILT = BUILDING + "ninja: no work to do.\nLoading extension module cpu_adam...\nTime to load cpu_adam op: 2 seconds\n"
STARTED = "[WARNING] [real_accelerator.py:213:get_accelerator] Setting accelerator to CPU.\n"


def test_a_log_that_ends_at_the_lock():
    for log in (STARTED + USING * 8, BUILT + USING, USING + "Waiting for the data set\n"):
        report = dsdoctor.explain(text=log)
        assert report.cause.id == "ops.stale-lock" and "If the job hangs there" in report.headline
    for log in (BUILDING + USING * 8, USING * 8 + BUILDING, BUILT, USING + STEPS, USING + drawn(TQDM)):
        assert first(log) == (0, None)


def test_a_log_that_ends_before_torch_says_anything_gets_a_hint_and_no_alarm():
    def hints(log):
        return "dsdoctor explain ops.stale-lock" in dsdoctor.explain(text=log).footnotes.values()

    assert first(STARTED) == (0, None) and hints(STARTED)
    assert not hints(STARTED + STEPS) and not hints(raised(OOM) + STARTED)


@pytest.mark.parametrize("before", ["", "{'loss': 1.5, 'epoch': 0.1}"])
def test_an_error_amid_long_training_keeps_its_place(before):
    log = STEPS * 20 + f"{before}[rank1]: KeyError: 'x'\n" + STEPS * 20 + raised(OOM) + STEPS * 20
    report = dsdoctor.explain(text=log)
    assert [(each.status, each.location.line) for each in report.findings] == [("fail", 205), ("pass", 101)]


def test_repeats_are_folded_and_the_rest_is_listed():
    log = "Unable to find hostfile\n" + "".join(raised(OOM, rank=rank) for rank in (3, 0, 12)) + TIMEOUT
    report = dsdoctor.explain(text="".join(f"node2: {line}\n" for line in log.splitlines()))
    assert report.cause.evidence == (f"text:5 (rank 3 on node2): {OOM}", "3 such lines, ranks 0, 3 and 12, on node2")
    assert [each.id for each in (*report.followed, *report.harmless)] == ["nccl.timeout", "log.no-hostfile"]


def interleaved(*outputs):
    return "".join(itertools.chain(*itertools.zip_longest(*(each.splitlines(True) for each in outputs), fillvalue="")))


def test_a_message_of_several_lines_is_read_across_other_ranks():
    refusal = "ValidationError: 1 validation error for DeepSpeedZeroConfig\nstagee\n  Extra inputs are not permitted"
    report = dsdoctor.explain(text=interleaved(*(raised(refusal, rank=rank) for rank in range(100))))
    assert [each.summary for each in report.findings] == ["The config has an unknown key: stagee."]


PYDANTIC = "ValidationError: 9 validation errors for DeepSpeedZeroConfig"
EXTRA = "  Extra inputs are not permitted [type=extra_forbidden]\n    For further information visit the docs"


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("heading", "item", "id"),
    [
        (PYDANTIC, "{}\n" + EXTRA, "config.bad-key"),
        (PYDANTIC, "{}\n  extra fields not permitted (type=value_error.extra)", "config.bad-key"),
        (PYDANTIC, "{}\n  Input should be a valid boolean", "config.bad-value"),
        ("ValueError: DeepSpeed config values that mismatch:", "- ds {}=[1, 2] vs hf x=[3, 4]", "config.hf-mismatch"),
    ],
)
def test_every_key_in_an_error_is_named_with_its_fix(heading, item, id, ranks):
    keys = ["_comment", "Stage", *(f"key_{number}" for number in range(20))]
    error = "\n".join([heading, *map(item.format, keys)])
    findings = dsdoctor.explain(text=interleaved(*(raised(error, rank=rank) for rank in range(ranks)))).findings
    assert [(each.id, each.status) for each in findings] == [(id, "fail")] * len(keys)
    for key, finding in zip(keys, findings, strict=True):
        assert key in finding.summary and key in finding.fixes[0].commands[0]


def test_unlike_faults_in_one_error_all_fail():
    fraction = "bucket\n  Input should be a valid integer, got a number with a fractional part"
    error = "\n".join([PYDANTIC, "stage\n  Input should be less than 4", "stagee\n" + EXTRA, fraction])
    problems = dsdoctor.explain(text=raised(error)).problems
    assert {each.values["key"]: each.id for each in problems} == {
        "stage": "config.bad-value",
        "stagee": "config.bad-key",
        "bucket": "config.fractional-bucket-size",
    }


def test_every_repeated_key_is_named():
    said = dsdoctor.explain(text=raised("ValueError: Duplicate keys in DeepSpeed config: ['fp16', 'bf16']")).headline
    assert "fp16" in said and "bf16" in said


@pytest.mark.parametrize("depth", [0, 40])
def test_one_ranks_own_error_among_hundreds_of_echoes(depth):
    errors = ["RuntimeError: Connection reset by peer"] * 400
    errors[200] = "KeyError: 'x'"
    paths = [f"{SITE}/torch/nn/modules/module.py"] * depth
    report = dsdoctor.explain(text="".join(raised(error, *paths, rank=rank) for rank, error in enumerate(errors)))
    assert "(rank 200): KeyError" in report.cause.evidence[0]
    assert report.followed[0].evidence[-1].startswith("At least ")


def test_an_unknown_exception_is_placed():
    assert "in your code, at /p/data.py:5" in dsdoctor.explain(text=raised("KeyError: 'x'", "/p/data.py")).headline
    in_torch = dsdoctor.explain(text=raised("RuntimeError: shapes", f"{SITE}/torch/nn.py"))
    assert "in torch, called from your code at /p/train.py:9" in in_torch.headline and not in_torch.cause.fixes


def test_the_recipe_has_the_logs_values_and_none_of_this_machines(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone-else")
    said = "Exception: Installed CUDA version 11.8 does not match the version torch was compiled with 12.4, unable to"
    log = "Using /home/u/.cache/torch_extensions/py311_cu124 as PyTorch extensions root...\n"
    fixes = dsdoctor.explain(text=log + raised(said, f"{SITE}/deepspeed/b.py")).cause.fixes
    commands = "\n".join(command for fix in fixes for command in fix.commands)
    assert "/home/u/.local/share/dsdoctor/cuda-12.4" in commands and "/opt/env/bin/python -m pip" in commands
    assert "someone-else" not in commands and "dsdoctor-data" not in commands

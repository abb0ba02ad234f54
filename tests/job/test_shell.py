"""The script reader against the real bash."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import Project

import dsdoctor
from dsdoctor import UsageError
from dsdoctor._util.unknowns import is_known

PRELUDE = """A='one two'; B=; C=/data/模型/x.tar.gz; N=4; L=(a "b c" '')\n"""
PARTS = [
    "x", "--flag", "=", "a/b", ":", "-1", "'s q'", '"d q"', "''", '""', "\\ ", "\\$", '"\\""', "$A", '"$A"', "${A}",
    "$B", '"$B"', "$U", "$1", "$2", "$#", '"$@"', "$*", '"$*"', "$C-$N.txt", "${U:-p q}", '"${U:-p q}"',
    '${U:-"p q"}', "${B-z}", "${B:-z}", "${A:+y}", "${U:+y}", "${U:=$N}", "${#A}", "${C##*/}", "${C%.*}", "${C%%.*}",
    "${C#/}", "${A/ /_}", "${C//a/b}", "${A^^}", "${A:4}", "${A:1:2}", "${L[1]}", '"${L[@]}"', "${L[@]}", "${#L[@]}",
    '"${L[*]}"', '"${L[@]:1}"', "$((N * 2 + 1))", "$((-7 / 2))", "$(( $N > 3 ))", "$(echo $A)", '"$(dirname "$C")"',
    "`basename $C`", "$'a\\tb'", "{p,q}", "{1..3}", "\\\n", "$(expr $N + 1)", "*.json", "{2..6..2}",
    "{a,{b,c}d}", "{x..z}", "{${N},{n}}",
    "$'\\x1f\\033'", "${!L[@]}", '"${!#}"', "$(seq -s, 0 2)", "$(printf '%s-%03d' a $N)", "$(pwd; pwd)",
]  # fmt: skip
STATEMENTS = [
    "A=$N$B", 'A+=" three"', "L+=(d)", "L[1]=z", "unset A", "export N=$((N + 1))", "B=${B:-b}", "shift", "set -- m n",
    'if [ "$B" = "" ]; then B=empty; else B=full; fi', "[[ $C == *.gz && -n $A ]] && A=gz", '[ -z "$U" ] || N=0',
    "if [ $N -gt 4 ]; then N=1; elif test $N -eq 4; then N=2; fi", "for i in 1 2; do A=$A$i; done", "((N++))",
    "case $C in *.zip) A=zip;; *.gz|*.xz) A=gz;; *) A=no;; esac", "f() { local N=9; A=$1$N; }; f k", "(A=lost)",
    "while [ $# -gt 0 ]; do B=$1; shift; done", "for ((i = 0; i < 2; i++)); do N=$((N + i)); done", "# A=comment",
    "A=temporary true", 'eval "B=$N"', "echo $A | cat > /dev/null", "A=$(cat <<EOF\nv $N\nEOF\n)", "! true || B=not",
    "declare -i N=1+1; N+=1", "g() { local A; B=$A; }; g", "{ echo p; echo q; } > made.txt",
    "pushd bin; cd ..; popd; A=${PWD##*/}", "for A in p q; do [ $A = p ] && continue; break; done",
]  # fmt: skip


def passed_by_bash(project, text, *arguments):
    project.write("bin/deepspeed", '#!/bin/sh\nprintf "%s\\0" "$@" >&3\n')
    command = ["bash", "-c", 'exec bash "$@" 3>&1 >/dev/null', "-", project.write("run.sh", text).name, *arguments]
    done = subprocess.run(command, env=project.env, cwd=project.folder, capture_output=True, text=True)
    return done.stdout.split("\0")[1:-1]


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("shell"))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(STATEMENTS), max_size=4),
    st.lists(st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("".join), min_size=1, max_size=4),
    st.sampled_from(["", " > log 2>&1", " 2>&1 | tee log", " \\\n\necho next", " # done", " &\nwait"]),
)
def test_arguments_are_those_that_bash_passes(shared_project, statements, words, end):
    text = PRELUDE + "\n".join([*statements, f"deepspeed train.py {' '.join(words)} last{end}"]) + "\n"
    job = shared_project.job("'first one' second", text=text)
    where = {"env": shared_project.env, "cwd": shared_project.folder}
    (debugged,) = dsdoctor.vscode(script="run.sh", command=["first one", "second"], output=None, **where).configurations
    resolved = [word.replace("${workspaceFolder}", str(shared_project.folder)) for word in debugged["args"][1:]]
    assert list(job.launch.arguments) == resolved == passed_by_bash(shared_project, text, "first one", "second")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([*PARTS, *STATEMENTS, *"\n ;(){}[]\"'`$<>|&\\", "if", "do", "<<E", "deepspeed "]), max_size=12
    )
)
def test_any_text_is_read_or_refused(shared_project, pieces):
    try:
        assert shared_project.plans(text="".join(pieces) + "\ndeepspeed train.py")
    except UsageError as error:
        assert "reaches no" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        'while getopts "g:c:v" o; do case $o in g) X=$OPTARG;; *) X=$X$o$OPTARG;; esac; done; shift $((OPTIND - 1))',
        'IFS=, read -ra G <<< "0, 1,,3"; X="${#G[@]} ${G[1]}"',
        'read -r -d "" X <<EOF\n--x 1\n--y 2\nEOF',
        'X=$(printf "%s\\n%s\\n%s\\n%s\\n" a a a " b  c d " | while read -r m n; do echo "$n-$m"; done)',
        'X=$(echo 0,1,2 | tr "," "\\n" | wc -l)$(echo 4,5 | awk -F, \'{print NF}\')$(echo a b | wc -w)',
        "printf -v X '%02d' 7",
        "for a in 1 2; do for b in 3 4; do X=$X$a$b; break 2; done; done",
        "for a in 1 2; do for b in 3 4; do X=$X$a$b; continue 2; done; done",
        "for X in a a a a b; do :; done",
        "case a in a) X=1;& b) X=${X}2;;& c) X=no;; *) X=${X}3;; esac",
        "((A = 2, X = A * 4))",
        "X=1; unset -f X",
        "X=$'a\\0b'$(echo -e 'c\\0d')",
        "<<COMMENT\ndeepspeed old.py\nCOMMENT\nX=1",
        "cat > c.json <<EOF && X=1\n{}\nEOF",
        "(mkdir -p made/inner); [ -d made ] && cd made/inner && X=${PWD##*/}",
        "if [ \\( a = b \\) -o c = c ]; then X=1; fi; A=p; if [ $A/$A-$A.txt = p/p-p.txt ]; then X=2$X; fi",
        "M=m9\ncase $M in\n" + "".join(f"n{n}) X=no;;\n" for n in range(600)) + "m9) X=1;; esac",
        "if false; then :\n" + "elif false; then X=no\n" * 600 + "else X=1; fi",
        "true && " * 600 + "X=1",
    ],
    ids=lambda text: text[:30],
)
def test_an_idiom_gives_what_it_gives_in_bash(project, text):
    text += '\ndeepspeed train.py "$X" "$@"\n'
    job = project.job("-g 4 -v -cds.json rest", text=text)
    assert (list(job.launch.arguments), job.script_notes) == (
        passed_by_bash(project, text, "-g", "4", "-v", "-cds.json", "rest"),
        (),
    )


def test_a_space_after_a_backslash_ends_the_command(project):
    text = "deepspeed train.py --a 1 \\ \n  --b 2\n"
    assert list(project.job(text=text).launch.arguments) == passed_by_bash(project, text) == ["--a", "1", " "]
    (refusal,) = project.job(text="deepspeed --num_gpus 2 \\ \n  train.py\n").launch.refusals
    assert "a space follows a backslash" in refusal.text


def test_a_files_content_is_not_taken_for_empty(project):
    assert not is_known(project.job(text="deepspeed train.py $(<ds.json)").launch.arguments[0])


def test_a_loop_that_may_never_end_has_one_launch(project):
    assert len(project.plans(text="N=$(date)\nwhile true; do N=$((N + 1)); deepspeed train.py $N; done")) == 1


def test_launches_past_the_limit_are_counted(project):
    plans = project.plans(text="for n in {1..40} {1..40}; do\ndeepspeed train.py $n\ndone")
    assert (
        len(plans),
        [(note.text, note.location.line) for note in plans[0].job.script_notes if note.kind == "launches"],
    ) == (
        32,
        [("8", 2)],
    )


def test_nothing_is_run_or_written(project):
    text = (
        "touch ran; X=$(touch ran); echo a > written; mkdir made; bash -c 'touch ran'\ndeepspeed train.py `touch ran`"
    )
    assert not is_known(project.job(text=text).launch.arguments)
    assert not any((project.folder / name).exists() for name in ("ran", "written", "made"))


def test_what_a_program_prints_is_said_not_guessed(project):
    job = project.job(text="N=$(nvidia-smi -L | wc -l)\ndeepspeed --num_gpus $N train.py")
    assert (job.launch.ranks, [note.kind for note in job.script_notes]) == (None, ["value"])


def test_both_ways_of_an_unknown_condition_are_followed(project):
    text = (
        "if grep -q x /etc/hosts; then N=2; P=1; else N=2; P=2; fi\ndeepspeed --num_gpus $N --master_port $P train.py"
    )
    launch = project.job(text=text).launch
    assert (launch.ranks, launch.port) == (2, None)


def test_a_config_that_the_script_writes_is_the_one_read(project):
    text = 'B=3\ncat > ds.json <<EOT\n{"train_batch_size": $((B * 2)), "x": $(date)}\nEOT\n'
    assert project.job(text=text + "deepspeed train.py --deepspeed_config ds.json").settings == {"train_batch_size": 6}
    assert project.job(text="sed -i s/4/8/ ds.json\ndeepspeed train.py --deepspeed_config ds.json").config is None


def test_sourced_files_and_venvs_are_followed(project):
    project.write("env.sh", "export CXX=clang++\n[ -n x ] && return\nexport CXX=lost")
    project.write("venv/pyvenv.cfg", "")
    project.write("venv/bin/deepspeed", '#!/bin/sh\n\'\'\'exec\' "/a b/python" "$0" "$@"\n').chmod(0o755)
    (plan,) = project.plans(text=". env.sh\nsource venv/bin/activate\ndeepspeed train.py")
    assert (plan.env["CXX"], plan.target.python, plan.job.script_notes) == ("clang++", "/a b/python", ())


def test_a_conda_environment_is_followed_unless_it_has_scripts(project):
    project.write("miniconda3/envs/llm/conda-meta/history", "")
    text = 'eval "$(conda shell.bash hook)"\nconda activate llm\ndeepspeed train.py'
    (plan,) = project.plans(text=text)
    assert plan.env["PATH"].startswith(f"{project.folder}/miniconda3/envs/llm/bin:") and not plan.job.script_notes
    project.write("miniconda3/envs/llm/etc/conda/activate.d/gcc.sh", "")
    assert project.job(text=text).has_note("environment")


def test_every_launch_is_found_and_preparation_is_not_one(project):
    text = (
        "python prepare.py\nfor n in 1 2; do deepspeed --num_gpus $n train.py; done\ndsdoctor check -- deepspeed x.py"
    )
    assert [plan.job.launch.ranks for plan in project.plans(text=text)] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "A=x\n" + "A=$A$A\n" * 60,
        "f() { f; }; f\n",
        "echo {1..999999}{1..999999}\n",
        "for a in {1..99}; do for b in {1..99}; do for c in {1..99}; do X=$a$b$c; done; done; done\n",
        "echo " + "$(" * 5000 + ")" * 5000 + "\n",
        "#" * (1 << 20) + "\n",
    ],
    ids=["doubling", "recursion", "braces", "loops", "nesting", "size"],
)
def test_a_script_past_the_limits_is_refused(project, text):
    with pytest.raises(UsageError, match=r"over|longer|too deeply"):
        project.job(text=text + "deepspeed train.py")

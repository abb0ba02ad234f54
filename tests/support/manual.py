"""The commands in the README, in docs/ and in docs/examples."""

import re
import shlex
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples"
PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/*.md") if page.name != "problems.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands():
    """Each line of the manual that runs dsdoctor from PATH, without its comment."""
    lines = (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines())
    return list(
        dict.fromkeys(line.partition(" #")[0].strip() for line in lines if re.search(r"(^|[| (])dsdoctor ", line))
    )


def gate_lines(name):
    """The dsdoctor commands in an example, as its own system would find them."""
    text = (EXAMPLES / name).read_text()
    if name == "github-actions.yml":
        lines = [step.get("run", "") for step in yaml.safe_load(text)["jobs"]["preflight"]["steps"]]
    elif name == "gitlab-ci.yml":
        lines = yaml.safe_load(text)["preflight"]["script"]
    elif name == "kubernetes.yaml":
        lines = [shlex.join(yaml.safe_load(text)["spec"]["template"]["spec"]["initContainers"][0]["command"])]
    else:
        lines = [line.removeprefix("RUN ") for line in text.replace("\\\n", "").splitlines()]
    return [line for line in lines if line.startswith("dsdoctor ")]

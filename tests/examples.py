"""The files in docs/examples."""

import shlex
from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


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

"""Copies what `tests/run --gpu` left in build/gpu into tests/data, without the machine's own paths and ids."""

import json
import re
import sys
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
BASE = "verdict-zero2-bf16"
REPLACEMENTS = {
    r"/[\w./-]*/popen-gw\d+/[\w.-]+|/tmp/\w+/(test_|jit|building)\w*": "/lab",
    r"/[\w./-]*/dsdoctor-tests": "/stacks",
    r"/[\w./-]*(?=/dsdoctor/probes/)": "/checkout",
    r"GPU-[0-9a-f]{8}": "GPU-a0000000",
    r"(?<=GPU-a0000000)(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "-0000-0000-0000-000000000000",
}


def scrubbed(text):
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text


def keep(results, name):
    """Each case holds only the facts that differ from those of the healthy job."""
    path = DATA / "gpu" / f"{name}.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    cases = {each.stem: json.loads(scrubbed(each.read_text())) for each in sorted(results.glob("facts/*.json"))}
    for case in cases.values():
        case["facts"]["machine"]["host"] = "node"
    base = kept.setdefault("base", cases.get(BASE, {}).get("facts"))
    for case in cases.values():
        case["facts"] = {fact: value for fact, value in case["facts"].items() if value != base.get(fact)}
    kept["cases"] = {**kept.get("cases", {}), **cases}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(case)}" for key, case in sorted(kept["cases"].items()))
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'{{"base": {json.dumps(base)},\n"cases": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    keep(Path(sys.argv[1]), sys.argv[2])

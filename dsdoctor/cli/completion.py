"""Print the script that completes dsdoctor's commands and options in a shell."""

from __future__ import annotations

import argparse

from dsdoctor.cli.common import destination

SETUP = """\
bash: eval "$(dsdoctor completion bash)" in ~/.bashrc.
zsh: eval "$(dsdoctor completion zsh)" in ~/.zshrc, after compinit.
fish: dsdoctor completion fish | source in config.fish."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = SETUP, argparse.RawDescriptionHelpFormatter
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(options: argparse.Namespace) -> int:
    import shtab

    from dsdoctor.knowledge.deepspeed import KNOWN_OPS

    files = dict.fromkeys(("FILE", "PATH", "LOG", "A.json", "B.json"), shtab.FILE)
    for command in options.commands.values():
        for action in command._actions:  # argparse has no public list of them.
            if action.dest == "ops":
                action.choices = ("all", *KNOWN_OPS)
            elif completer := {**files, "DIR": shtab.DIRECTORY}.get(action.metavar):
                action.complete = completer
    with destination(None) as stream:
        print(shtab.complete(options.parser, options.shell), file=stream)
    return 0

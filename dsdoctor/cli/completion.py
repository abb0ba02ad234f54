"""Print a tab-completion script for bash, zsh or fish."""

from __future__ import annotations

import argparse

from dsdoctor.cli.common import destination

SETUP = """\
Add one line to your shell's start-up file:
  ~/.bashrc     eval "$(dsdoctor completion bash)"
  ~/.zshrc      eval "$(dsdoctor completion zsh)"     (after compinit)
  config.fish   dsdoctor completion fish | source"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = SETUP, argparse.RawDescriptionHelpFormatter
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that will run the script")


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

"""Follows the statements of a script, and passes each simple command to the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from dsdoctor._util.phrases import first_line
from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Location, NoteKind
from dsdoctor.job.shell import conditions, faults, lexer
from dsdoctor.job.shell.conditions import Truth
from dsdoctor.job.shell.control import Action, Control
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.streams import Streams, separate
from dsdoctor.job.shell.syntax import Script, child, children
from dsdoctor.job.shell.words import Expander

if TYPE_CHECKING:
    from tree_sitter import Node

SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
MAY_FAIL = ("command", "test_command", "subshell")
QUESTIONS = ("[", "(", "!", "test ", "command ", "which ", "type ", "hash ", "nvidia-smi")


class Flow:
    """The control flow of one script."""

    def __init__(
        self,
        script: Script,
        state: State,
        streams: Streams,
        control: Control,
        expand: Expander,
        simple_command: Callable[[str], Truth],
    ) -> None:
        self._script, self._state, self._streams, self._control = script, state, streams, control
        self._expand, self._simple_command = expand, simple_command

    def run(self, text: str, shell: str) -> Truth:
        """If `shell` is given, that shell first checks `text` for syntax errors."""
        nodes, fault = self._script.root.children, faults.fault_in(text, shell)
        if not fault:
            return self._run_all(nodes)
        count = faults.commands_before_the_fault(text, shell, [node.end_point[0] for node in nodes])
        self._run_all(nodes[:count])
        if self._script.file:
            self._state.location = Location(self._script.file, fault.line)
        self._control.stop(NoteKind.STOPS, f"{shell} reports a syntax error: {fault.message}")
        return self._run_all(nodes[count:])

    def _run_all(self, nodes: Sequence[Node]) -> Truth:
        succeeded: Truth = True
        for node in nodes:
            if node.is_named and node.type != "comment":
                succeeded = self._state.succeeded = self._run(node)
                if succeeded is False and self._counts_as_a_failure(node):
                    self._control.fail(f"`{first_line(self._script.text(node), 60)}` fails")
        return succeeded

    def _counts_as_a_failure(self, node: Node) -> bool:
        """`set -e` ignores a failure on the left of `&&`, and so also a statement that ends with one."""
        if node.type == "redirected_statement":
            node = node.children[0]
        return bool(node.children) and (node.type in MAY_FAIL or node.children[0].type == "((")

    def _tested(self, action: Action) -> Truth:
        with self._control.tested():
            return action()

    def _run(self, node: Node, redirections: str = "") -> Truth:
        self._state.budget.spend()
        if self._script.file:
            self._state.location = Location(self._script.file, node.start_point[0] + 1)
        if node.type in SIMPLE:
            return self._simple_command(self._script.text(node) + redirections)
        # For these statements, tree-sitter attaches the redirections of the last command to the whole statement.
        match node.type:
            case "list":
                return self._list(node, redirections)
            case "pipeline":
                return self._pipeline(node, redirections)
            case "negated_command":
                return conditions.negate(self._tested(partial(self._run, node.children[-1], redirections)))
        with self._streams.redirected(separate(lexer.split(redirections), self._expand)[1]):
            return _STATEMENTS.get(node.type, Flow._not_understood)(self, node)

    def _not_understood(self, node: Node) -> Truth:
        self._state.note(NoteKind.SYNTAX, first_line(self._script.text(node), 60))
        self._state.is_open = True
        self._run_all([part for part in node.children if part.type in SIMPLE or "statement" in part.type])
        return None

    def _redirected(self, node: Node) -> Truth:
        body, documents = node.child_by_field_name("body"), children(node, "heredoc_redirect")
        if body is None:
            if children(node, "file_redirect") and self._script.text(node).startswith("<"):  # $(< file)
                self._streams.print(self._state.unknown("text", self._script.text(node)))
            return True
        if not documents:
            return self._run(body, self._script.after(body, node))
        # The rest of the line is inside the here-document's node.
        document = documents[0]
        others = [
            redirect
            for owner in (node, document)
            for redirect in children(owner, "file_redirect", "herestring_redirect")
        ]
        redirections = "".join(f" {self._script.text(redirect)}" for redirect in others)
        with self._streams.fed(self._here_document(document)):
            if stages := children(document, "pipeline"):
                return self._piped([partial(self._run, body, redirections), partial(self._run_all, stages)])
            succeeded = self._tested(partial(self._run, body, redirections))
        if right := document.children_by_field_name("right"):
            return self._chained(succeeded, body, document, partial(self._run_all, right))
        return succeeded

    def _here_document(self, node: Node) -> str:
        whole, end = self._script.text(node), self._script.text(child(node, "heredoc_start"))
        lines = whole.splitlines(keepends=True)[1:-1]
        body = "".join(line.lstrip("\t") for line in lines) if whole.startswith("<<-") else "".join(lines)
        return body if set(end) & set("'\"\\") else self._expand.document(body)

    def _list(self, node: Node, redirections: str) -> Truth:
        links = [node]  # `a && b && c` nests to the left.
        while (first := links[-1].children[0]).type == "list":
            links.append(first)
        succeeded = self._tested(partial(self._run, first))
        for link in reversed(links):
            right: Action = partial(self._run, link.children[-1], redirections if link is node else "")
            right = right if link is node else partial(self._tested, right)
            succeeded = self._chained(succeeded, link.children[0], link, right)
        return succeeded

    def _chained(self, succeeded: Truth, left: Node, link: Node, right: Action) -> Truth:
        is_and = child(link, "&&", "||").type == "&&"
        # In `a && b`, assume that an unknown `a` succeeds, unless it is a test.
        if succeeded is None and is_and and not self._asks(left):
            succeeded = True
        return self._control.branch(succeeded if is_and else conditions.negate(succeeded), right, lambda: not is_and)

    def _asks(self, node: Node) -> bool:
        return node.type == "list" or "grep " in (text := self._script.text(node)) or text.startswith(QUESTIONS)

    def _pipeline(self, node: Node, redirections: str) -> Truth:
        *earlier, last = [stage for stage in node.named_children if stage.type != "comment"]
        return self._piped([*(partial(self._run, stage) for stage in earlier), partial(self._run, last, redirections)])

    def _piped(self, stages: Sequence[Action]) -> Truth:
        if not stages[1:]:
            return self._control.subshell(stages[0])
        with self._streams.captured() as printed:
            self._control.subshell(stages[0])
        with self._streams.fed("".join(printed)):
            return self._piped(stages[1:])

    def _subshell(self, node: Node) -> Truth:
        return self._control.subshell(partial(self._run_all, node.children))

    def _compound(self, node: Node) -> Truth:
        is_a_sum = node.children[0].type == "(("
        return self._sum(self._script.text(node)[2:-2]) if is_a_sum else self._run_all(node.children)

    def _sum(self, formula: str) -> Truth:
        result = self._expand.number(formula)
        return None if result is None else result != 0

    def _function(self, node: Node) -> Truth:
        body = node.child_by_field_name("body") or node.children[-1]
        self._state.functions[self._script.text(node.child_by_field_name("name"))] = partial(self._run, body)
        return True

    def _test(self, node: Node) -> Truth:
        text = self._script.text(node)
        if not text.startswith("[["):
            return self._sum(text[2:-2]) if text.startswith("((") else self._simple_command(text)
        words = [word for word in lexer.split(text[2:-2], redirections=False) if word != "\n"]
        with self._expand.lenient() if {"&&", "||"} & set(words) else nullcontext():
            expanded = [
                self._expand.pattern(word) if before in conditions.EQUALITIES else self._expand.text(word)
                for before, word in zip(["", *words], words, strict=False)
            ]
        return conditions.holds(expanded, self._state, patterns=True)

    def _if(self, node: Node) -> Truth:
        def ways() -> Iterator[tuple[Truth, Action]]:
            for clause in (node, *children(node, "elif_clause")):
                parts = [part for part in clause.children if part.type not in ("elif_clause", "else_clause")]
                then = next((number for number, part in enumerate(parts) if part.type == "then"), len(parts))
                yield self._tested(partial(self._run_all, parts[:then])), partial(self._run_all, parts[then:])
            for clause in children(node, "else_clause"):
                yield True, partial(self._run_all, clause.children)

        return self._control.first_of(ways())

    def _case(self, node: Node) -> Truth:
        value = self._expand.text(self._script.between(node.children[0], child(node, "in")).strip())
        items = children(node, "case_item")

        def ways(first: int) -> Iterator[tuple[Truth, Action]]:
            for number in range(first, len(items)):
                written = map(self._script.text, items[number].children_by_field_name("value"))
                fits = conditions.either(
                    conditions.matches(value, self._expand.pattern(pattern)) for pattern in written
                )
                yield fits, partial(take, number)

        def take(number: int) -> Truth:
            parts = items[number].children
            succeeded = self._run_all(parts[parts.index(child(items[number], ")")) :])
            if parts[-1].type == ";&" and number + 1 < len(items):
                return take(number + 1)
            return self._control.first_of(ways(number + 1)) if parts[-1].type == ";;&" else succeeded

        return self._control.first_of(ways(0))

    def _for(self, node: Node) -> Truth:
        name, written = self._script.text(node.child_by_field_name("variable")), '"$@"'
        if children(node, "in"):
            written = self._script.between(child(node, "in"), node.children[-1]).rstrip().rstrip(";")
        values = [field for word in lexer.split(written) if word != "\n" for field in self._expand.fields(word)]
        remaining = iter(values)

        def advance() -> Truth:
            value = next(remaining, None)
            if value is not None:
                self._state.assign(name, value)
            return value is not None

        self._loop(node, advance, may_be_endless=False)
        if not is_known(values):  # The number of rounds is unknown, and so is what they change.
            self._loop(node, lambda: None)
        return True

    def _counted_for(self, node: Node) -> Truth:
        start, condition, step = [*self._script.between(child(node, "(("), child(node, "))")).split(";"), "", ""][:3]
        steps = iter([start])

        def advance() -> Truth:
            self._sum(next(steps, step))
            return self._sum(condition.strip() or "1")

        return self._loop(node, advance)

    def _while(self, node: Node) -> Truth:
        def advance() -> Truth:
            succeeded = self._tested(partial(self._run_all, node.children[:-1]))
            return conditions.negate(succeeded) if node.children[0].type == "until" else succeeded

        return self._loop(node, advance)

    def _loop(self, node: Node, advance: Action, may_be_endless: bool = True) -> Truth:
        return self._control.loop(advance, partial(self._run_all, node.children[-1].children), may_be_endless)


_STATEMENTS: dict[str, Callable[[Flow, Node], Truth]] = {
    "redirected_statement": Flow._redirected,
    "subshell": Flow._subshell,
    "compound_statement": Flow._compound,
    "function_definition": Flow._function,
    "test_command": Flow._test,
    "if_statement": Flow._if,
    "case_statement": Flow._case,
    "for_statement": Flow._for,
    "c_style_for_statement": Flow._counted_for,
    "while_statement": Flow._while,
}

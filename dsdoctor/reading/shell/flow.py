"""A script's statements in order. Where a condition cannot be known, both ways are followed."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dsdoctor.job import Location, Remark
from dsdoctor.reading.shell import conditions, lexer
from dsdoctor.reading.shell.state import State
from dsdoctor.reading.shell.words import Expander
from dsdoctor.unknowns import is_known, unknown

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
MOST_ROUNDS = 1000
Truth = bool | None


class Leave(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, how: str, succeeded: Truth = True) -> None:
        self.how, self.succeeded = how, succeeded


@functools.cache
def _parser() -> Parser:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="surrogateescape") if node else ""


def _between(parent: Node, first: Node, last: Node) -> str:
    start, end = first.end_byte - parent.start_byte, last.start_byte - parent.start_byte
    return (parent.text or b"")[start:end].decode(errors="surrogateescape")


def _child(node: Node, *kinds: str) -> Node:
    return next((child for child in node.children if child.type in kinds), node.children[-1])


class Flow(ABC):
    def __init__(self, state: State) -> None:
        self.state, self.expand = state, Expander(state, self._output_of)
        self.location: Location | None = None
        self.printed: list[str] | None = None  # Standard output, where something takes it.
        self.given: str | None = None  # Standard input.
        self.doubts = 0  # Branches that we are in, and that may not be taken.
        self.substitutions = 0
        self._left_early: list[tuple[str, State]] = []
        self._file = ""  # Empty while following text that is not a file's.

    @abstractmethod
    def simple_command(self, text: str) -> Truth: ...

    @abstractmethod
    def redirected(self, redirections: str, action: Callable[[], Truth]) -> Truth: ...

    def run_text(self, text: str, file: str = "") -> Truth:
        self.state.budget.spend(1 + len(text) // 100)
        # A last backslash continues nothing.
        root = _parser().parse(text.rstrip().removesuffix("\\").encode(errors="surrogateescape") + b"\n").root_node
        outer, self._file = (self._file, self.location), file
        try:
            return self._run_all(root.children)
        finally:
            self._file, self.location = outer

    def call(self, name: str) -> Truth:
        body, file = self.state.functions[name]
        outer, self._file = self._file, file
        try:
            return self._run(body)
        finally:
            self._file = outer

    def subshell(self, action: Callable[[], Truth]) -> Truth:
        before = self.state.copy()
        try:
            return action()
        except Leave as leave:
            return leave.succeeded
        finally:
            before.files = self.state.files
            for gap in self.state.gaps:
                if gap.kind != "environment":
                    before.note(gap)
            self.state.become(before)

    def _output_of(self, text: str) -> str:
        outer, self.printed = self.printed, []
        self.substitutions += 1
        try:
            self.subshell(lambda: self.run_text(text))
            return "".join(self.printed)
        finally:
            self.substitutions -= 1
            self.printed = outer

    def _run_all(self, nodes: Sequence[Node]) -> Truth:
        succeeded: Truth = True
        for node in nodes:
            if node.is_named and node.type != "comment":
                succeeded = self.state.succeeded = self._run(node)
        return succeeded

    def _run(self, node: Node, redirections: str = "") -> Truth:
        self.state.budget.spend()
        if self._file:
            self.location = Location(self._file, node.start_point[0] + 1)
        if node.type in SIMPLE:
            return self.simple_command(text_of(node) + redirections)
        if node.type in ("list", "pipeline", "negated_command"):
            return getattr(self, f"_{node.type}")(node, redirections)  # type: ignore[no-any-return]
        if follow := getattr(self, f"_{node.type}", None):
            return self.redirected(redirections, lambda: follow(node))
        self.state.note(Remark("syntax", text_of(node).strip().partition("\n")[0][:60], self.location))
        self.state.is_open = True
        self._run_all([child for child in node.children if child.type in SIMPLE or "statement" in child.type])
        return None

    def branch(self, condition: Truth, taken: Callable[[], Truth], otherwise: Callable[[], Truth]) -> Truth:
        if condition is not None:
            return taken() if condition else otherwise()
        start, printed = self.state.copy(), len(self.printed or ())
        ends: list[tuple[State, Truth]] = []
        leaving = Leave("exit", None)
        self.doubts += 1
        try:
            for way in (taken, otherwise):
                self.state.become(start.copy())
                try:
                    succeeded = way()
                    ends.append((self.state.copy(), succeeded))
                except Leave as leave:
                    if leave.how != "exit":
                        leaving = Leave(leave.how, None)
                        self._left_early.append((leave.how, self.state.copy()))
        finally:
            self.doubts -= 1
        if self.printed and len(self.printed) > printed:
            self.printed.append(unknown("output"))
        if not ends:
            raise leaving
        self.state.become(ends[0][0])
        self.state.merge(ends[-1][0])
        return ends[0][1] if ends[0][1] == ends[-1][1] else None

    def until(self, how: str, action: Callable[[], Truth]) -> Truth:
        """Runs what `return`, `break` or `continue` ends. Ways that may have left it early join it at its end."""
        earlier = len(self._left_early)
        try:
            succeeded = action()
        except Leave as leave:
            if leave.how != how:
                raise
            succeeded = leave.succeeded
        joining = [state for kind, state in self._left_early[earlier:] if kind == how]
        self._left_early[earlier:] = [each for each in self._left_early[earlier:] if each[0] != how]
        for state in joining:
            self.state.merge(state)
        return None if joining else succeeded

    def _redirected_statement(self, node: Node) -> Truth:
        body = node.child_by_field_name("body")
        document = next((child for child in node.children if child.type == "heredoc_redirect"), None)
        redirections = [each for each in (*node.children, *(document.children if document else ())) if each != body]
        kept = [each for each in redirections if each.type in ("file_redirect", "herestring_redirect")]
        if body is None:
            return True
        if document is None:
            return self._run(
                body, (node.text or b"")[body.end_byte - node.start_byte :].decode(errors="surrogateescape")
            )
        self.given = self._here_document(document)
        try:
            succeeded = self._run(body, "".join(f" {text_of(each)}" for each in kept))
            rest = [each for each in document.children if each.type == "pipeline"]
            return self._run_all([*rest, *document.children_by_field_name("right")]) if rest or succeeded else succeeded
        finally:
            self.given = None

    def _here_document(self, node: Node) -> str:
        whole, end = text_of(node), text_of(_child(node, "heredoc_start"))
        body = "".join(whole.splitlines(keepends=True)[1:-1])
        if whole.startswith("<<-"):
            body = "".join(line.lstrip("\t") for line in body.splitlines(keepends=True))
        return body if set(end) & set("'\"\\") else self.expand.document(body)

    def _list(self, node: Node, redirections: str) -> Truth:
        first, last = node.children[0], node.children[-1]
        succeeded, is_and = self._run(first), _child(node, "&&", "||").type == "&&"
        # A command that we cannot judge is taken to work when the script only guards against its failing.
        if succeeded is None and is_and and not self._asks(first):
            succeeded = True
        goes_on = succeeded if is_and else conditions.negate(succeeded)
        return self.branch(goes_on, lambda: self._run(last, redirections), lambda: not is_and)

    @staticmethod
    def _asks(node: Node) -> bool:
        questions = ("[", "(", "!", "test ", "grep ", "command ", "which ", "type ", "hash ", "nvidia-smi")
        return node.type == "list" or "grep " in text_of(node) or text_of(node).startswith(questions)

    def _pipeline(self, node: Node, redirections: str) -> Truth:
        *earlier, last = [child for child in node.named_children if child.type != "comment"]
        outer, given = self.printed, self.given
        try:
            for stage in earlier:
                self.printed = []
                self.subshell(functools.partial(self._run, stage))
                self.given = "".join(self.printed)
            self.printed = outer
            return self.subshell(lambda: self._run(last, redirections))
        finally:
            self.printed, self.given = outer, given

    def _negated_command(self, node: Node, redirections: str) -> Truth:
        return conditions.negate(self._run(node.children[-1], redirections))

    def _subshell(self, node: Node) -> Truth:
        return self.subshell(lambda: self._run_all(node.children))

    def _compound_statement(self, node: Node) -> Truth:
        return self._sum(text_of(node)[2:-2]) if node.children[0].type == "((" else self._run_all(node.children)

    def _sum(self, formula: str) -> Truth:
        result = self.expand.number(formula)
        return None if result is None else result != 0

    def _function_definition(self, node: Node) -> Truth:
        self.state.functions[text_of(node.child_by_field_name("name"))] = (node.child_by_field_name("body"), self._file)
        return True

    def _test_command(self, node: Node) -> Truth:
        text = text_of(node)
        if not text.startswith("[["):
            return self._sum(text[2:-2]) if text.startswith("((") else self.simple_command(text)
        words = [word for word in lexer.split(text[2:-2], redirections=False) if word != "\n"]
        expanded = [
            self.expand.pattern(word) if before in conditions.EQUALITIES else self.expand.text(word)
            for before, word in zip(["", *words], words, strict=False)
        ]
        return conditions.holds(expanded, self.state, patterns=True)

    def _if_statement(self, node: Node, others: Sequence[Node] = ()) -> Truth:
        children, then = node.children, node.children.index(_child(node, "then"))
        clauses = [child for child in children if child.type in ("elif_clause", "else_clause")] or others

        def otherwise() -> Truth:
            if clauses and clauses[0].type == "elif_clause":
                return self._if_statement(clauses[0], clauses[1:])
            return self._run_all(clauses[0].children if clauses else ())

        body = [child for child in children[then:] if child not in clauses]
        return self.branch(self._run_all(children[:then]), lambda: self._run_all(body), otherwise)

    def _case_statement(self, node: Node) -> Truth:
        value = self.expand.text(_between(node, node.children[0], _child(node, "in")).strip())

        def choose(items: Sequence[Node]) -> Truth:
            if not items:
                return True
            item, close = items[0], _child(items[0], ")")
            patterns = (self.expand.pattern(text_of(each)) for each in item.children_by_field_name("value"))
            fits = conditions.either(conditions.matches(value, pattern) for pattern in patterns)
            body = item.children[item.children.index(close) :]
            return self.branch(fits, lambda: self._run_all(body), lambda: choose(items[1:]))

        return choose([child for child in node.children if child.type == "case_item"])

    def _for_statement(self, node: Node) -> Truth:
        name, body = text_of(node.child_by_field_name("variable")), node.children[-1]
        has_list = any(child.type == "in" for child in node.children)
        written = _between(node, _child(node, "in"), body).rstrip().rstrip(";") if has_list else '"$@"'
        values = [each for word in lexer.split(written) if word != "\n" for each in self.expand.fields(word)]
        remaining = iter(values)

        def advance() -> Truth:
            value = next(remaining, None)
            if value is not None:
                self.state.assign(name, value)
            return value is not None

        self._loop(advance, body)
        if not is_known(values):  # It may stand for any number of rounds, so what they change is not known.
            self._loop(lambda: None, body)
        return True

    def _c_style_for_statement(self, node: Node) -> Truth:
        start, condition, step = [*_between(node, _child(node, "(("), _child(node, "))")).split(";"), "", ""][:3]
        steps = iter([start])

        def advance() -> Truth:
            for formula in next(steps, step).split(","):
                self._sum(formula)
            return self._sum(condition.strip() or "1")

        return self._loop(advance, node.children[-1])

    def _while_statement(self, node: Node) -> Truth:
        def advance() -> Truth:
            succeeded = self._run_all(node.children[:-1])
            return conditions.negate(succeeded) if node.children[0].type == "until" else succeeded

        return self._loop(advance, node.children[-1])

    def _loop(self, advance: Callable[[], Truth], body: Node) -> Truth:
        return self.until("break", lambda: self._rounds(advance, body))

    def _rounds(self, advance: Callable[[], Truth], body: Node) -> Truth:
        before = None
        for number in range(MOST_ROUNDS + 1):
            goes_on = advance() if number < MOST_ROUNDS else None
            if goes_on is False or (number > 1 and before == (self.state.variables, self.state.arguments)):
                break  # The second: `while true`, which would only do the same again.
            before = (self.state.variables.copy(), self.state.arguments) if goes_on else None
            self.branch(goes_on, lambda: self.until("continue", lambda: self._run_all(body.children)), lambda: True)
            if goes_on is None:
                break
        return True

"""Parsing of a model file and its imports into an abstract syntax tree."""

import functools
import math
import unicodedata
from collections import deque
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args
from lark.exceptions import VisitError

from modelsynth.errors import ModelError
from modelsynth.language import syntax
from modelsynth.language.syntax import (
    Definition,
    Expression,
    Identifier,
    ModelDeclaration,
    SourceLocation,
)

_MAX_FILE_BYTES = 10_000_000
_KEYWORD_LITERALS = {"true": True, "false": False, "inf": math.inf}
_TOKEN_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a quoted string",
    "$END": "the end of input",
} | dict.fromkeys(["PLUS", "MINUS", "DIVIDE", "POWER", "COMPARE", "AND", "OR", "IF"], "an operator")


def parse_model_file(path: Path) -> tuple[list[Definition], ModelDeclaration]:
    """Return the definitions in `path` and in its imports, and the `model` line of `path`."""
    statements = parse_text(_read_source(path), str(path))
    pending = deque(statements)
    visited_paths = {path.resolve()}
    definitions = []
    while pending:
        statement = pending.popleft()
        if isinstance(statement, Definition):
            definitions.append(statement)
        elif isinstance(statement, syntax.Import):
            import_path = Path(statement.location.file).parent / statement.file
            text = _read_import(import_path, statement.location)
            if import_path.resolve() not in visited_paths:
                visited_paths.add(import_path.resolve())
                pending += parse_text(text, str(import_path))
    declarations = [node for node in statements if isinstance(node, ModelDeclaration)]
    if not declarations:
        example_name = definitions[0].name if definitions else "NAME"
        raise ModelError(f"{path}: the `model` line is missing. Add `model {example_name} step 1`.")
    if len(declarations) > 1:
        raise declarations[1].name.location.make_error("duplicate `model` line. Keep one.")
    return definitions, declarations[0]


def parse_text(text: str, source_name: str, start_rule: str = "start") -> Any:
    """Parse `text` from the grammar's `start_rule`. Locations name the file `source_name`."""
    try:
        return _AstBuilder(source_name).transform(_load_parser().parse(text, start_rule))
    except UnexpectedCharacters as error:
        hint = 'Enclose a string in " on one line.' if error.char in "\"'“”" else "Remove it."
        location = SourceLocation(source_name, error.line, error.column)
        raise location.make_error(f"unexpected character {error.char!r}. {hint}") from None
    except UnexpectedToken as error:
        location = SourceLocation(source_name, error.line, error.column)
        raise location.make_error(_describe_unexpected_token(error)) from None
    except VisitError as error:
        raise error.orig_exc from None


def _read_import(path: Path, location: SourceLocation) -> str:
    if path.suffix.lower() != ".lccd" or not str(path).isprintable():
        raise location.make_error(f"cannot import {path.name!r}. Name a file that ends in .lccd.")
    try:
        return _read_source(path)
    except ModelError as error:
        raise location.make_error(f"cannot import {error}") from None


def _read_source(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES or not path.is_file():
            raise ModelError(f"{path}: expected a file of at most {_MAX_FILE_BYTES:,} bytes.")
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}. Check the path and permissions.") from None
    except UnicodeDecodeError as error:
        raise ModelError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None


@functools.cache
def _load_parser() -> Lark:
    # The basic lexer reserves keywords everywhere, so that a misplaced one is reported as such.
    start_rules = ["start", "expression"]
    return Lark.open("grammar.lark", __file__, parser="lalr", lexer="basic", start=start_rules)


def _describe_unexpected_token(error: UnexpectedToken) -> str:
    token = error.token
    expected_types = error.accepts or error.expected
    if token.type == "$END":
        return "the input ends too early. Check that each bracket is closed."
    if "NAME" in expected_types and token.type != "NAME" and token.isalpha():
        return f"the keyword {str(token)!r} is not allowed here, and cannot be a name."
    if "NUMBER" in expected_types and "NAME" in expected_types:
        return f"found {str(token)!r}, but expected a value."
    descriptions = {
        _TOKEN_DESCRIPTIONS.get(name) or repr(_load_parser().get_terminal(name).pattern.value)
        for name in expected_types
    }
    return f"found {str(token)!r}, but expected {' or '.join(sorted(descriptions))}."


def _filter_nodes(nodes: Any, *node_types: type) -> list[tuple[Any, ...]]:
    return [tuple(node for node in nodes if isinstance(node, cls)) for cls in node_types]


@v_args(inline=True)
class _AstBuilder(Transformer):
    """Converts Lark's parse tree. Each method receives the children of one grammar rule."""

    def __init__(self, source_name: str) -> None:
        super().__init__()
        self._source_name = source_name

    def _locate_token(self, token: Token) -> SourceLocation:
        return SourceLocation(self._source_name, token.line or 0, token.column or 0)

    def build_identifier(self, token: Token) -> Identifier:
        identifier = Identifier(token)
        identifier.location = self._locate_token(token)
        return identifier

    NAME = STOP = build_identifier  # Lark finds a terminal's callback by the terminal's name.

    def build_tuple(self, *nodes: object) -> tuple[object, ...]:
        return nodes

    def build_import(self, string: Token) -> syntax.Import:
        return syntax.Import(string[1:-1], self._locate_token(string))

    def build_model_declaration(
        self, name: Identifier, step: Token, tolerance: Token | None
    ) -> ModelDeclaration:
        return ModelDeclaration(name, float(step), float(tolerance) if tolerance else None)

    def build_definition(self, name: Identifier, *groups: Any) -> Definition:
        nodes = [node for group in groups for node in (group if type(group) is tuple else [group])]
        node_types = Identifier, syntax.Initializer, syntax.Process, syntax.Part, syntax.Wire
        return Definition(name, *_filter_nodes(nodes, *node_types))

    def build_initializer(self, name: Identifier, expression: Expression) -> syntax.Initializer:
        return syntax.Initializer(name, expression)

    def build_process(self, name: Identifier, *nodes: Any) -> syntax.Process:
        return syntax.Process(name, *_filter_nodes(nodes, syntax.Element, syntax.Switch))

    def build_element(self, keyword: Token, name: Identifier, *body: Any) -> syntax.Element:
        return syntax.Element(name, keyword == "fast", body)

    def build_assignment(self, let_keyword: Token | None, *nodes: Any) -> syntax.Assignment:
        return syntax.Assignment(let_keyword is not None, nodes[:-1], nodes[-1])

    def build_switch(
        self, source: Identifier, target: Identifier, kind: Token | None, event: Expression | None
    ) -> syntax.Switch:
        always_true = Expression("value", (), target.location, True)
        return syntax.Switch(source, target, str(kind or "when"), event or always_true)

    def build_part(
        self, name: Identifier, definition: Identifier, count: Expression | None, *initializers: Any
    ) -> syntax.Part:
        return syntax.Part(name, definition, count, initializers)

    def build_wires(self, source: Any, *targets: Any) -> tuple[syntax.Wire, ...]:
        return tuple(syntax.Wire(source, target) for target in targets)

    def build_segment(self, name: Identifier, subscript: Any) -> syntax.PathSegment:
        is_wildcard = subscript == "*"
        return syntax.PathSegment(name, is_wildcard, None if is_wildcard else subscript)

    def build_conditional(
        self, if_true: Expression, keyword: Token, condition: Expression, if_false: Expression
    ) -> Expression:
        return Expression("if", (condition, if_true, if_false), self._locate_token(keyword))

    def build_binary(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return Expression(str(operator), (left, right), self._locate_token(operator))

    def build_unary(self, token: Token, operand: Expression) -> Expression:
        operator = "negate" if token == "-" else "not"
        return Expression(operator, (operand,), self._locate_token(token))

    def build_literal(self, token: Token) -> Expression:
        value: object = token[1:-1] if token.type == "STRING" else _KEYWORD_LITERALS.get(token)
        if token.type == "NUMBER":
            value = int(token) if token.isdigit() and math.isfinite(float(token)) else float(token)
        return Expression("value", (), self._locate_token(token), value)

    def build_variable(self, name: Identifier) -> Expression:
        return Expression("name", (), name.location, name)

    def build_call(self, name: Identifier, *arguments: Expression) -> Expression:
        return Expression("call", arguments, name.location, name)

    def build_list(self, bracket: Token, *items: Expression) -> Expression:
        return Expression("list", items, self._locate_token(bracket))

    def build_subscript(self, items: Expression, bracket: Token, index: Expression) -> Expression:
        return Expression("item", (items, index), self._locate_token(bracket))

"""Compilation of expressions to closures over a frame: variable values in a fixed order.

No part of a model file is ever executed as Python source.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from modelsynth.errors import Fault
from modelsynth.language.parser import parse_text
from modelsynth.language.syntax import Expression, SourceLocation
from modelsynth.language.validation import validate_expression
from modelsynth.methods.registry import MethodRegistry
from modelsynth.values import Value, convert_to_value, validate_index

type Evaluator = Callable[[Sequence[Any]], Any]

_SEQUENCE_TYPES = frozenset({tuple, list, str})


def compile_expression(
    expression: Expression, frame_names: Sequence[str], registry: MethodRegistry
) -> Evaluator:
    """Compile a validated expression.

    Args:
        expression: The syntax tree.
        frame_names: The variable at each index of the frame.
        registry: The registry in which the calls of `expression` were resolved.

    Returns:
        A function of the frame. It raises a `Fault` with the location of a failed operation.
    """
    symbol, operands, location, value = expression
    if symbol == "value":
        return lambda frame: value
    if symbol == "name":
        return operator.itemgetter(frame_names.index(value))
    evaluators = [compile_expression(operand, frame_names, registry) for operand in operands]
    if symbol == "call":
        return _compile_call(registry.used_methods[value].function, evaluators, location, value)
    if symbol in ("if", "and", "or"):
        return _compile_short_circuit(symbol, *evaluators)
    return _compile_call(_OPERATORS[symbol], evaluators, location, symbol)


def evaluate_expression(
    expression: Expression, scope: Mapping[str, Value], registry: MethodRegistry
) -> Value:
    """Evaluate `expression` once, with the variables in `scope` and the methods in `registry`."""
    result = compile_expression(expression, list(scope), registry)(list(scope.values()))
    try:
        return convert_to_value(result)
    except (TypeError, OverflowError) as error:
        raise expression.location.make_error(f"{error}.") from None


def evaluate_constant(text: str, source_name: str, registry: MethodRegistry) -> Value:
    """Parse and evaluate an expression that has no variables.

    Args:
        text: The expression, in the `.lccd` language.
        source_name: Replaces the file name in error messages.
        registry: The methods that the expression may call.
    """
    expression = parse_text(text, source_name, "expression")
    validate_expression(expression, (), registry)
    with registry.track_mutations():
        return evaluate_expression(expression, {}, registry)


def _compile_short_circuit(
    symbol: str, first: Evaluator, second: Evaluator, *rest: Evaluator
) -> Evaluator:
    if symbol == "and":
        return lambda frame: first(frame) and second(frame)
    if symbol == "or":
        return lambda frame: first(frame) or second(frame)
    return lambda frame: second(frame) if first(frame) else rest[0](frame)


def _compile_call(
    function: Callable[..., Any], operands: list[Evaluator], location: SourceLocation, name: str
) -> Evaluator:
    operand_count = len(operands)

    def evaluate_call(frame: Sequence[Any]) -> Any:
        try:
            if operand_count == 2:  # Unrolling the common cases halves their time.
                return function(operands[0](frame), operands[1](frame))
            if operand_count == 1:
                return function(operands[0](frame))
            return function(*[operand(frame) for operand in operands])
        except Fault:
            raise
        except Exception as error:
            raise Fault(f"{location}: {name!r} raised {type(error).__name__}: {error}") from error

    return evaluate_call


def _require_numbers(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Wrap an operator with which Python would concatenate, repeat or format sequences."""

    def apply_operator(left: Any, right: Any) -> Any:
        if type(left) in _SEQUENCE_TYPES or type(right) in _SEQUENCE_TYPES:
            raise TypeError("the operands must be numbers, not lists or strings")
        return function(left, right)

    return apply_operator


_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": _require_numbers(operator.add),
    "-": operator.sub,
    "*": _require_numbers(operator.mul),
    "/": operator.truediv,
    "%": _require_numbers(operator.mod),
    "**": math.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "negate": operator.neg,
    "not": operator.not_,
    "list": lambda *items: items,
    "item": lambda items, index: items[validate_index(items, index)],
}

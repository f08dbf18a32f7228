"""Integer expressions over dimension names. They are parsed and walked, never evaluated as code."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from suiterun import limits

_NAME = re.compile(r"(?<![\w.])(?!(?:and|or)\b|(?:min|max)\s*\()[^\W\d][\w.:]*")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_GRAMMAR = "it may hold integers, dimension names, + - * // %, comparisons, and, or, min() and max()"

_Sizes = Mapping[str, int]
_Evaluate = Callable[[_Sizes], int]


class ExpressionError(ValueError):
    pass


class _Parsed(NamedTuple):
    names: tuple[str, ...]
    evaluate: _Evaluate


def names_in(expression: str) -> tuple[str, ...]:
    return _parse(expression).names


def evaluate(expression: str, sizes: _Sizes) -> int:
    try:
        return int(_parse(expression).evaluate(sizes))
    except ZeroDivisionError:
        raise ExpressionError(f"'{expression}' divides by zero at {dict(sizes)}") from None
    except KeyError as missing:
        raise ExpressionError(f"'{expression}' uses {missing}, which has no size here") from None


@functools.lru_cache(maxsize=4096)
def _parse(expression: str) -> _Parsed:
    if len(expression) > limits.EXPRESSION_CHARACTERS:
        raise ExpressionError(f"an expression is over the limit of {limits.EXPRESSION_CHARACTERS} characters")
    # Stand-ins let a dimension be called `input.0` or `lambda`.
    names = tuple(dict.fromkeys(_NAME.findall(expression)))
    source = _NAME.sub(lambda found: f"_{names.index(found[0])}", " ".join(expression.split()))
    try:
        return _Parsed(names, _compile(ast.parse(source, mode="eval").body, names))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ExpressionError(f"'{expression}' is not a valid expression: {_GRAMMAR}") from None


def _compile(node: ast.expr, names: tuple[str, ...]) -> _Evaluate:
    match node:
        case ast.Constant(value=int(number)):
            return lambda _: number
        case ast.Name(id=stand_in):
            return operator.itemgetter(names[int(stand_in[1:])])
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            inner = _compile(operand, names)
            return lambda sizes: -inner(sizes)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            apply, first, second = _OPERATORS[type(op)], _compile(left, names), _compile(right, names)
            return lambda sizes: apply(first(sizes), second(sizes))
        case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in _OPERATORS for op in ops):
            terms = [_compile(term, names) for term in (left, *rest)]
            links = list(zip([_OPERATORS[type(op)] for op in ops], terms, terms[1:], strict=False))
            return lambda sizes: all(holds(a(sizes), b(sizes)) for holds, a, b in links)
        case ast.BoolOp(op=op, values=values):
            join, terms = all if isinstance(op, ast.And) else any, [_compile(term, names) for term in values]
            return lambda sizes: join(term(sizes) for term in terms)
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, *_] as arguments, keywords=[]):
            pick, terms = min if name == "min" else max, [_compile(term, names) for term in arguments]
            return lambda sizes: pick(term(sizes) for term in terms)
    raise ValueError

"""From the command line's words to a problem and its settings."""

import ast
import operator
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy as sp

from engine.errors import ProblemError
from engine.plugins import find_problem
from engine.settings import Settings
from engine.statement.problem import Problem

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, exponent: sp.N(base) ** exponent,  # in floats, so 9**9**9 is quick
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_NAMES = {
    name: getattr(sp, name) for name in ("pi", "E", "I", "sqrt", "exp", "log", "sin", "cos", "tan")
}


def stated(target: str, assignments: Sequence[str], data: Path | None) -> Problem:
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ProblemError(f"--set {assignment} should read NAME=VALUE.")
        values[name.strip()] = _number(text, assignment)
    problem = find_problem(target)
    problem = problem.with_values(values) if values else problem
    return problem if data is None else _with_file(problem, data)


def read_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Flags win over the file."""
    try:
        options = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ProblemError(f"{config} is not valid TOML in UTF-8: {error}.") from None
    return Settings(**options | {name: value for name, value in flags.items() if value is not None})


def _with_file(problem: Problem, file: Path) -> Problem:
    sources = {str(d.source) if isinstance(d.source, Path) else id(d.source) for d in problem.data}
    if len(sources) != 1 or any(experiment.data for experiment in problem.experiments.values()):
        raise ProblemError(
            "--data replaces a problem's one source of readings, but this problem has "
            f"{'several' if sources or problem.experiments else 'none'}. "
            "Name the files in its Data(...)."
        )
    return problem.replace(data=[data.replace(source=file) for data in problem.data])


def _number(text: str, assignment: str) -> sp.Expr:
    """Arithmetic such as 2*pi/3. It is parsed, never run."""

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(int() | float() | complex() as number):
                return sp.sympify(number)
            case ast.Name(name):
                return _NAMES[name]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))  # type: ignore[operator]
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))  # type: ignore[operator]
            case ast.Call(function, [argument], []):
                return value(function)(value(argument))
        raise SyntaxError

    try:
        return value(ast.parse(text.strip().replace("^", "**"), mode="eval").body)
    except (
        SyntaxError,
        KeyError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
        MemoryError,
    ):
        raise ProblemError(
            f"--set {assignment}: the value should be a number, such as 2.5, 1e-3 or 2*pi/3."
        ) from None

"""What a saved solution and a saved problem hold."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from pydantic import TypeAdapter

from engine.compiler.functions import Catalogue
from engine.compiler.model import Definition, Field, Model, Readings, Scope, Spline, Term
from engine.compiler.nodes import Probe
from engine.geometry.places import Place
from engine.geometry.region import Region
from engine.networks.outcome import Fit, Outcome, Series
from engine.results.archive import Packer
from engine.settings import Weighting

Exact = Mapping[str, tuple[sp.Expr, sp.Expr]]
Content = dict[str, Any]


class Record(NamedTuple):
    """How a solution came about."""

    tolerance: float
    seconds: float
    errors: dict[str, float]  # against `exact`
    history: dict[str, list[float]]
    problem: str  # the `fingerprint` of what was solved


def fingerprint(model: Model, weighting: Weighting) -> str:
    """Equal for equal problems, with the readings and the weights that a fit depends on."""
    return Packer().digest([model_content(model), weighting.model_dump()])


def solution_content(scope: Scope, outcome: Outcome, record: Record, exact: Exact) -> Content:
    history = {tag: np.array(values) for tag, values in record.history.items()}
    return {
        "scope": _scope_content(scope),
        "outcome": _attributes(outcome),
        "record": record._replace(history=history)._asdict(),  # type: ignore[arg-type]
        "exact": exact,
    }


def solution_from(content: Content, functions: Catalogue) -> tuple[Scope, Outcome, Record, Exact]:
    outcome, record = content["outcome"], content["record"]
    outcome["fits"] = {name: Fit(*fit) for name, fit in outcome["fits"].items()}
    outcome["series"] = {name: Series(*series) for name, series in outcome["series"].items()}
    record["history"] = {tag: values.tolist() for tag, values in record["history"].items()}
    scope = _scope_from(content["scope"], functions)
    return scope, Outcome(**outcome), Record(**record), content["exact"]


def model_content(model: Model) -> Content:
    def term(own: Term) -> Content:
        return _attributes(own) | {"places": [*map(_attributes, own.places)], "stated": None}

    return _attributes(model) | {
        "scope": _scope_content(model.scope),
        "terms": [*map(term, model.terms)],
        "joints": {key: term(joint) for key, joint in model.joints.items()},
    }


def model_from(content: Content, functions: Catalogue) -> Model:
    def term(own: Content) -> Term:
        own["places"] = tuple(Place(**place) for place in own["places"])
        own["readings"] = own["readings"] and Readings(*own["readings"])
        return Term(**own)

    content["scope"] = _scope_from(content["scope"], functions)
    content["terms"] = tuple(map(term, content["terms"]))
    content["joints"] = {key: term(joint) for key, joint in content["joints"].items()}
    return Model(**content)


def _attributes(item: Any) -> Content:
    return {field.name: getattr(item, field.name) for field in fields(item)}


def _scope_content(scope: Scope) -> Content:
    kept = {name: getattr(scope, name) for name in ("fields", "names", "values", "tables")}
    return {"region": _attributes(scope.region), **kept}


def _scope_from(content: Content, functions: Catalogue) -> Scope:
    region = Region(**content["region"])
    parts = tuple(content[name] for name in ("fields", "names", "values", "tables"))
    scope = Scope(region, functions, *_scope_parts().validate_python(parts))
    definitions = [own for names in scope.names.values() for own in names.values()]
    known = {*region.coordinates, *scope.values}
    sound = {
        "domain": region.box.shape == (len(region.coordinates), 2)
        and (region.spans > 0).all()
        and all(isinstance(part, sp.Basic) for part in (region.shape, *region.coordinates)),
        "tables": all(
            t.knots.ndim == 1 and t.coefficients.shape[1:] == (len(t.knots) - 1,)
            for t in scope.tables
        ),
        "names": scope.fields
        and definitions
        and all(body.free_symbols - known <= set(variables) for variables, body in definitions)
        and all(
            len(probe.orders) == len(probe.where) == len(scope.fields[probe.field].axes)
            for _, body in definitions
            for probe in body.atoms(Probe)
        ),
    }
    for part in (part for part, holds in sound.items() if not holds):
        raise ValueError(f"its {part} cannot be right")
    return scope


@cache
def _scope_parts() -> TypeAdapter[Any]:
    kinds = list[Field], dict[str, dict[str, Definition]], dict[sp.Symbol, Any], list[Spline]
    return TypeAdapter(tuple[kinds], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]

"""A run as one page that needs no network and runs no script."""

import json
import platform
from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import unescape
from importlib.metadata import version
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element

from jinja2 import Environment, StrictUndefined
from latex2mathml.converter import convert_to_element
from markupsafe import Markup

from engine.results import summary
from engine.results.curves import history_figure
from engine.results.plots import as_png
from engine.results.solution import Solution
from engine.statement.typeset import Line

PACKAGES = ("pinn-engine", "torch", "sympy", "numpy", "scipy")
# Longer mathematics is not read by anyone, and takes long to typeset.
MOST_LATEX = 20_000
# MathML's attributes of layout. Others, such as links, are dropped.
_ATTRIBUTES = {"display", "mathvariant", "stretchy", "fence", "form", "width", "columnalign"}


def report(
    solution: Solution, title: str, lines: Sequence[Line], settings: Mapping[str, Any]
) -> str:
    source = (files("engine.results") / "template" / "report.html").read_text("utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    pictures = {"Solution": solution.png(), "Training": as_png(history_figure(solution.history))}
    settings = {**settings, "tolerance": f"{solution.record.tolerance:.3g}"}
    return template.render(
        title=title,
        trusted=solution.converged and not summary.rejected(solution),
        verdict=list(summary.verdict(solution)),
        equations=[(line.label, _mathml(line.latex)) for line in lines],
        estimates=summary.estimates(solution),
        notes=list(summary.caveats(solution)),
        fits={name: solution.fit[name] for name in solution.outcome.series},
        pictures={name: b64encode(png).decode() for name, png in pictures.items()},
        settings={
            name: value if isinstance(value, str) else json.dumps(value, default=str)
            for name, value in settings.items()
            if value not in (None, ())
        },
        versions={"Python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    )


def _mathml(latex: str) -> Markup:
    if len(latex) > MOST_LATEX:
        return Markup("<em>Too long to show; see <code>engine show</code>.</em>")
    try:
        return _markup(convert_to_element(latex, display="block"))
    except Exception:  # it lacks some of LaTeX, and its errors share no base
        return Markup("<code>{}</code>").format(latex)


def _markup(element: Element) -> Markup:
    """The converter's own output would pass text on unescaped."""
    pairs = (item for item in element.items() if item[0] in _ATTRIBUTES)
    attributes = Markup().join(Markup(' {}="{}"').format(*pair) for pair in pairs)
    inside = unescape(element.text or "") + Markup().join(map(_markup, element))
    return Markup("<{0}{1}>{2}</{0}>").format(element.tag, attributes, inside)

"""The functions on an even grid over the region, as columns and as CSV."""

import csv
from io import StringIO
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from engine.results.solution import Solution

LEAST_ROWS, MOST_ROWS = 1001, 100_001
ROWS_PER_PIECE = 50
ROWS_OVER_AN_AREA = 10_201


def grid(solution: "Solution") -> np.ndarray:
    """[point, axis]. On a line there are enough points to follow every piece."""
    region = solution.region
    axes = len(region.box)
    if axes == 1:
        pieces = max(len(network.mesh) for network in solution.outcome.networks)
        count = int(np.clip(ROWS_PER_PIECE * pieces + 1, LEAST_ROWS, MOST_ROWS))
        return region.line(0, count)[:, None]
    count = round(ROWS_OVER_AN_AREA ** (1 / axes))
    if count < 3:
        points = region.box[:, 0] + region.spans * np.random.default_rng(0).random(
            (ROWS_OVER_AN_AREA, axes)
        )
    else:
        lines = (np.linspace(low, high, count) for low, high in region.box)
        points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, axes)
    return points[region.contains(points)]


def columns(solution: "Solution") -> dict[str, np.ndarray]:
    points = {c.name: values for c, values in zip(solution.scope.coordinates, grid(solution).T)}
    found = dict(points)
    for name, body in solution.functions.items():
        values = solution.evaluate(body, points)
        found |= (
            {f"re({name})": values.real, f"im({name})": values.imag}
            if np.iscomplexobj(values)
            else {name: values}
        )
    for name, body in solution.functions.items() if solution.outcome.deviations else ():
        found[f"std({name})"] = solution.evaluate(body, points, "std")
    return found


def as_csv(table: dict[str, np.ndarray]) -> str:
    """A spreadsheet would run a title that starts like a formula; an apostrophe keeps it text."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow("'" * title.startswith(tuple("=+-@\t\r")) + title for title in table)
    writer.writerows(np.column_stack(list(table.values())).tolist())
    return text.getvalue()

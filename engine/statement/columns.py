"""Named columns of numbers from any source. An empty cell is NaN; other text is an error."""

import re
from array import array
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from engine.errors import ProblemError
from engine.statement.files import Layout, layouts

# The header is looked for in this many rows.
PREAMBLE = 1000
_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"}
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)")  # but not a spreadsheet's #DIV/0!
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d{1,2}:\d\d")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Columns(NamedTuple):
    values: dict[str, np.ndarray]
    rows: np.ndarray  # the row of the source that each entry came from
    origin: str


def read_columns(source: Any, needed: Sequence[str], any_of: Sequence[str] = ()) -> Columns:
    """All the `needed` columns, and those of `any_of` that exist, which must be at least one."""
    if isinstance(source, Path):
        found = _from_file(source, needed, any_of)
    else:
        found = _from_mapping(source, needed, any_of)
    if not len(found.rows):
        raise ProblemError(f"{found.origin} has a header but no rows of numbers.")
    for name, column in found.values.items():
        if np.isinf(column).any():
            row = found.rows[np.isinf(column).argmax()]
            raise ProblemError(f"{found.origin}, row {row}: {name} is infinite; empty the cell.")
    return found


def _match(titles: Sequence[Any], wanted: Sequence[str]) -> dict[str, list[int]]:
    """Where each name stands among the titles. An exact title wins over a loose one."""
    titles = [str(title).strip() for title in titles]
    found = {}
    for name in wanted:
        exact = [i for i, title in enumerate(titles) if title == name.strip()]
        loose = [i for i, t in enumerate(titles) if t not in wanted and _loose(t) == _loose(name)]
        if exact or loose:
            found[name] = exact or loose
    return found


def _loose(title: str) -> str:
    return "".join(title.split()).casefold()


def _complete(found: dict[str, list[int]], needed: Sequence[str], any_of: Sequence[str]) -> bool:
    return all(n in found for n in needed) and (not any_of or any(n in found for n in any_of))


def _positions(found: dict[str, list[int]], origin: str) -> dict[str, int]:
    for name, places in found.items():
        if sum(places[0] in others for others in found.values()) > 1 or len(places) > 1:
            raise ProblemError(f"{origin}: it is unclear which column is {name}; rename them.")
    return {name: places[0] for name, places in found.items()}


def _absent(
    origin: str, titles: Sequence[Any], needed: Sequence[str], any_of: Sequence[str]
) -> ProblemError:
    found = _match(titles, [*needed, *any_of])
    missing = ", ".join(repr(n) for n in needed if n not in found) or " or ".join(map(repr, any_of))
    listing = ", ".join(repr(str(title).strip()[:40]) for title in titles[:50]) or "none"
    return ProblemError(
        f"{origin} has no column {missing}. Its columns are: {listing}. Name the right ones, as "
        "in at={t: 'time'} and observed={u: 'position'}."
    )


def _from_mapping(source: Any, needed: Sequence[str], any_of: Sequence[str]) -> Columns:
    origin, keys = "The data", list(source.keys())
    found = _match(keys, [*needed, *any_of])
    if not _complete(found, needed, any_of):
        raise _absent(origin, keys, needed, any_of)
    given = {name: np.ma.asarray(source[keys[k]]) for name, k in _positions(found, origin).items()}
    values = {name: _floats(column, name, origin) for name, column in given.items()}
    shapes = {name: column.shape for name, column in values.items()}
    # The axes of a grid may be given once, as x[:, None] and y[None, :].
    gridded = len({len(shape) for shape in shapes.values()}) == 1 and all(
        len(set(lengths) - {1}) <= 1 and len(shapes[next(iter(shapes))]) > 1
        for lengths in zip(*shapes.values())
    )
    flat = [
        column.ravel()
        for column in (np.broadcast_arrays(*values.values()) if gridded else values.values())
    ]
    if len({len(column) for column in flat}) > 1:
        raise ProblemError(
            f"The data's columns differ in length: {shapes}. For a grid, give its axes as "
            "numpy.meshgrid returns them."
        )
    return Columns(dict(zip(values, flat)), np.arange(1, len(flat[0]) + 1), origin)


def _floats(column: np.ma.MaskedArray, name: str, origin: str) -> np.ndarray:
    if column.dtype.kind in "fiub":
        return np.ma.filled(column.astype(float), np.nan)
    cells = list(column.data.ravel()) if column.dtype.kind in "mM" else column.ravel().tolist()
    numbers = _Numbers(origin, None)
    return np.reshape(
        [numbers.read(cell, row, name) for row, cell in enumerate(cells, 1)], column.shape
    )


class _Header(NamedTuple):
    commented: bool
    number: int
    titles: list[Any]
    layout: Layout


def _from_file(path: Path, needed: Sequence[str], any_of: Sequence[str]) -> Columns:
    wanted, every = [*needed, *any_of], layouts(path)
    lines = [header for layout in every for header in _headers(layout)]
    headers = [h for h in lines if _complete(_match(h.titles, wanted), needed, any_of)]
    if not headers:
        likeliest = max(
            lines,
            key=lambda h: (len(_match(h.titles, wanted)), h.number, len(h.titles)),
            default=None,
        )
        raise _absent(str(path), likeliest.titles if likeliest else [], needed, any_of)
    # A title or a comment may mention the columns too; the header is the one nearest the numbers.
    header = min(headers, key=lambda h: (h.commented, h.layout.separator == " ", -h.number))
    if header.layout.separator is None and any(h.layout is not header.layout for h in headers):
        raise ProblemError(f"Several sheets of {path} have these columns; keep one in the file.")
    rows = (row for row in header.layout.rows() if row[0] > header.number)
    positions = _positions(_match(header.titles, wanted), str(path))
    return _body(str(path), header.layout, rows, len(header.titles), positions)


def _headers(layout: Layout) -> Iterator[_Header]:
    """The rows that might be the header: those before the numbers settle in."""
    numeric = 0
    for number, row in islice(layout.rows(), PREAMBLE):
        if mark := row and _COMMENT.match(str(row[0])):  # numpy.savetxt comments its header
            row = [row[0][mark.end() :], *row[1:]]
            row = row[1:] if layout.separator == " " and not row[0] else row
        filled = [cell for cell in row if cell != ""]
        numeric = numeric + 1 if filled and all(map(_is_number, filled)) and not mark else 0
        if numeric > 20:
            return
        if filled and (not numeric or number == 1):
            yield _Header(bool(mark), number, row, layout)


def _body(
    origin: str,
    layout: Layout,
    rows: Iterator[tuple[int, list[Any]]],
    width: int,
    positions: dict[str, int],
) -> Columns:
    numbers, kept = _Numbers(origin, layout.separator), array("q")
    values = {name: array("d") for name in positions}
    units_allowed = True
    for number, row in rows:
        if not any(cell != "" for cell in row) or _COMMENT.match(str(row[0])):
            continue
        if len(row) != width:
            short = layout.separator == " " and len(row) < width
            if (short and kept) or any(str(cell).strip() for cell in row[width:]):
                raise ProblemError(
                    f"{origin}, row {number}, has {len(row)} cells under a header of {width}: "
                    f"{(layout.separator or ' ').join(map(str, row))[:80]!r}. Give each row one "
                    "cell a column, and use decimal commas only with semicolons or tabs."
                )
            row = row + [""] * (width - len(row))
        if units_allowed:
            units_allowed = False
            if _holds_units([row[p] for p in positions.values()]):
                continue
        kept.append(number)
        for name, position in positions.items():
            values[name].append(numbers.read(row[position], number, name))
    numbers.check_marks()
    return Columns({n: np.array(v) for n, v in values.items()}, np.array(kept), origin)


def _is_number(cell: Any) -> bool:
    return re.match(r"\s*[-+−]?[.,]?\d", str(cell)) is not None


def _holds_units(cells: Sequence[Any]) -> bool:
    """Whether the row under the header is words, such as `s` and `1/min`, with no reading."""
    return all(not _is_number(cell) or re.match(r"\s*1/\D", str(cell)) for cell in cells)


class _Numbers:
    """Reads cells, and watches that a comma and a point do not both serve as the decimal mark."""

    def __init__(self, origin: str, separator: str | None) -> None:
        self.origin = origin
        self.commas = separator != ","
        self.first: dict[tuple[str, str], tuple[int, str]] = {}  # by column and mark
        self.plain: set[tuple[str, str]] = set()  # where the mark cannot be grouping thousands

    def read(self, cell: Any, row: int, name: str) -> float:
        if isinstance(cell, int | float):
            return float(cell)
        text = str(cell).strip()
        if self.commas and (mark := "," if "," in text else "." if "." in text else ""):
            self.first.setdefault((name, mark), (row, text))
            if (name, mark) not in self.plain and not _GROUPED.fullmatch(text):
                self.plain.add((name, mark))
        try:
            return float(
                (text.replace(",", ".") if self.commas else text)
                .replace("−", "-")
                .replace("_", "?")
            )
        except ValueError:
            if text.lower() in _MISSING:
                return np.nan
        dated = isinstance(
            cell, date | time | timedelta | np.datetime64 | np.timedelta64
        ) or _DATE.match(text)
        mend = (
            "Dates and clock times have no unit; convert them to numbers, such as seconds."
            if dated
            else "Write a plain number, with no unit or thousands separator, or empty the cell."
        )
        raise ProblemError(f"{self.origin}, row {row}, column {name}: {text[:80]!r}. {mend}")

    def check_marks(self) -> None:
        for (name, mark), (row, text) in self.first.items():
            other = "." if mark == "," else ","
            if not any(m == mark for _, m in self.plain) and any(m == other for _, m in self.first):
                raise ProblemError(
                    f"{self.origin}, row {row}, column {name}: {text!r} is ambiguous, as other "
                    f"numbers here use {other!r}. Remove thousands separators, and keep to one "
                    "decimal mark."
                )

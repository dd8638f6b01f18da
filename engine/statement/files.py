"""Rows of cells from a text file or a workbook. Libraries decode and split them."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterator
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from engine.errors import ProblemError

# Far above a million readings, and below what would exhaust a laptop's memory as text.
MAX_BYTES = 500_000_000
# Text is read in the first of these that it is valid in.
ENCODINGS = ("utf_8", "utf_32", "utf_16", "cp1252")


class Layout(NamedTuple):
    """One way to read a file: a sheet of a workbook, or a separator for text."""

    rows: Callable[[], Iterator[tuple[int, list[Any]]]]  # numbered as an editor numbers them
    separator: str | None  # None in a workbook


def layouts(path: Path) -> list[Layout]:
    try:
        _within_limit(path, path.stat().st_size)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _sheets(path)
        text = _decode(path)
    except OSError as error:
        raise ProblemError(f"Cannot read {path}: {error.strerror}.") from None
    return [Layout(_splitter(path, text, separator), separator) for separator in "\t;,| "]


def _within_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ProblemError(
            f"{path} holds {size / 1e6:,.0f} MB, above the limit of {MAX_BYTES / 1e6:,.0f} MB. "
            "Thin it, or pass its columns as arrays."
        )


def _decode(path: Path) -> str:
    from charset_normalizer import from_path

    matches = from_path(path, cp_isolation=list(ENCODINGS), threshold=1)
    match = min(
        matches, key=lambda m: min(map(ENCODINGS.index, m.could_be_from_charset)), default=None
    )
    if match is None or "\0" in str(match):
        raise ProblemError(f"{path} is not a text table; save it as CSV (UTF-8) or as .xlsx.")
    return str(match)


def _splitter(path: Path, text: str, separator: str) -> Callable[[], Iterator[tuple[int, Any]]]:
    def rows() -> Iterator[tuple[int, list[str]]]:
        lines: Iterator[str] = StringIO(text, newline=None)
        if separator == " ":
            lines = (re.sub(r"\s", " ", line).strip() for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                yield reader.line_num, row
        except csv.Error as error:
            raise ProblemError(f"{path}, row {reader.line_num}: {error}.") from None

    return rows


def _sheets(path: Path) -> list[Layout]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _within_limit(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file:
            book = load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # writers often record the wrong extent
            sheets = [
                [["" if cell is None else cell for cell in row] for row in sheet.values]
                for sheet in book.worksheets
            ]
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ProblemError(f"{path} is not a readable .xlsx workbook: {error}.") from None
    return [Layout(lambda rows=rows: enumerate(rows, 1), None) for rows in sheets]  # type: ignore[misc]

"""This module splits a table into cells, however a person or a spreadsheet has saved it."""

import io
import re
import warnings
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

import pandas as pd

from manyt5.files.errors import UserError
from manyt5.files.text_files import read_text

_DELIMITERS = "\t;,|"
_COMMENT = re.compile(r'\s*"?#')
_RULER = re.compile(r"[\s|:+=-]*")
_PADDING = " \t\u00a0\u200b\u200e\u200f\u202f\u3000\ufeff"

NumberedCells = tuple[int, list[str]]


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(_PADDING + "\"'").lower())


def read_cells(path: Path, key_column: str, known_columns: Collection[str]) -> list[NumberedCells]:
    """Gives the cells of the header and then of each row, with their line numbers.

    The header has `key_column`, and is the line that looks most like one. Above it is a title.
    """
    lines = [
        "" if _COMMENT.match(line) or _RULER.fullmatch(line) else line
        for line in read_text(path).split("\n")
    ]
    start, delimiter = _find_header(path, lines, key_column, known_columns)
    if delimiter:
        rows = _split_at_delimiter(path, lines, start, delimiter)
    else:
        rows = _split_aligned(path, lines, start)
    stripped = [(line, [cell.strip(_PADDING) for cell in cells]) for line, cells in rows]
    return [(line, cells) for line, cells in stripped if any(cells)]


def _find_header(
    path: Path, lines: list[str], key_column: str, known_columns: Collection[str]
) -> tuple[int, str | None]:
    """Gives the header's line index and its delimiter, which is None for spaces."""
    readings = []
    for index, line in enumerate(lines):
        for delimiter in [*sorted(_DELIMITERS, key=line.count, reverse=True), None]:
            names = [name for name in map(column_name, line.split(delimiter)) if name]
            if key_column in names:
                known = sum(name in known_columns for name in names)
                readings.append((2 * known - len(names), index, delimiter))
                break
    if readings:
        return max(readings, key=lambda reading: reading[0])[1:]
    first = next((number for number, line in enumerate(lines, 1) if line), 1)
    raise UserError(
        f"{path} line {first}: no header with a column {key_column!r}; start the table with a "
        f"line of column names, such as `{key_column}<TAB>name`"
    )


def _split_at_delimiter(
    path: Path, lines: list[str], start: int, delimiter: str
) -> list[NumberedCells]:
    widest = max(line.count(delimiter) for line in lines) + 1
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                io.StringIO("\n".join(lines[start:])),
                sep=delimiter,
                header=None,
                names=range(2 * widest),
                index_col=False,
                dtype=str,
                na_filter=False,  # `nan` is Min Nan Chinese.
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        unpaired = (number for number, line in enumerate(lines, 1) if line.count('"') % 2)
        raise UserError(
            f"{path} line {next(unpaired, start + 1)}: a quote is never closed; close or remove it"
        ) from None
    rows, line = [], start + 1
    for cells in frame.to_numpy().tolist():
        if any(delimiter in part for cell in cells for part in cell.split("\n")[1:]):
            raise UserError(
                f"{path} line {line}: a quoted cell runs on into the next row; "
                "close or remove the quote"
            )
        typed = lines[line - 1]
        if (
            delimiter == ","
            and typed.count(",") > lines[start].count(",")
            and _splits_a_number(cells)
        ):
            raise UserError(
                f"{path} line {line}: it has more cells than the header, so a comma in a number "
                "may have split it; put quotes around the number, or write it without commas"
            )
        rows.append((line, cells))
        line += 1 + sum(cell.count("\n") for cell in cells)
    return rows


def _splits_a_number(cells: list[str]) -> bool:
    pairs = (f"{left},{right}" for left, right in pairwise(cells))
    return any(re.fullmatch(r"\d{1,3},\d{3}", pair) for pair in pairs)


def _split_aligned(path: Path, lines: list[str], start: int) -> list[NumberedCells]:
    """Splits a table whose columns are aligned with spaces.

    Cells are told apart by runs of spaces, and placed by the heading they stand under.
    """
    gap = "  " if "  " in lines[start].strip() else " "
    cell = re.compile(r"\S+(?: \S+)*" if gap == "  " else r'"[^"]*"|\S+')
    headings = list(cell.finditer(lines[start]))
    rows = []
    for number, line in enumerate(lines[start:], start + 1):
        found = list(cell.finditer(line))
        words = list(re.finditer(r"\S+", line))
        # A cell that fills its column leaves only one space before the next.
        if [_column_of(word, headings) for word in words] == list(range(len(headings))):
            found = words
        columns = [_column_of(match, headings) for match in found]
        if len(found) == len(headings):
            columns = list(range(len(headings)))
        elif -1 in columns or len(set(columns)) < len(columns):
            raise UserError(
                f"{path} line {number}: its cells do not line up with the header's; "
                "separate the cells with tabs"
            )
        cells = {column: match[0].strip('"') for column, match in zip(columns, found, strict=True)}
        rows.append((number, [cells.get(column, "") for column in range(len(headings))]))
    return rows


def _column_of(cell: re.Match[str], headings: list[re.Match[str]]) -> int:
    """Gives the index of the one heading that the cell's start or end lines up with, or -1."""
    aligned = [
        column
        for column, heading in enumerate(headings)
        if cell.start() == heading.start() or cell.end() == heading.end()
    ]
    return aligned[0] if len(aligned) == 1 else -1

"""This module reads the records of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from manyt5.files.errors import UserError
from manyt5.files.text_files import read_text

# Each record comes with its place in the file.
Records = Iterator[tuple[str, dict[str, Any]]]
MARKS_ARE_KEPT = "its quote marks are kept as text"
_DELIMITERS = ",\t;|"
_MOST_TITLE_LINES = 20
# A CSV writer puts quote marks only around a whole cell, and doubles those inside it.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')


def plain_name(name: str) -> str:
    return "_".join(name.lower().split())


def delimited_records(
    path: Path, fields: Sequence[str], columns: Sequence[str], notes: list[str]
) -> Records:
    """Yields the records. `columns` stands in for a missing header, and guesses go to `notes`."""
    text = read_text(path)
    lines = io.StringIO(text).readlines()
    csv.field_size_limit(2**31 - 1)
    start, delimiter, named = _find_header(lines, columns or fields)
    if columns and named < len(columns):
        start, delimiter = 0, "\t" if path.suffix.lower() == ".tsv" else ","
        if lines and delimiter not in lines[0]:
            delimiter = max(_DELIMITERS, key=lines[0].count)
    else:
        columns = ()
        if not named and text.strip():
            raise _no_header(path, lines, fields)
    layout = (path, lines, start, delimiter, fields, columns)
    if delimiter == "\t" and (opening := re.search(r'(?m)(?:^|\t)"', text)):
        place = f"{path} line {text.count(chr(10), 0, opening.end()) + 1}"
        body = "".join(lines[start:])
        if '"' in _QUOTED_CELL.sub("", body) and (columns or not body.startswith('"')):
            # If the rows do not fit this way either, the error below says how to quote them.
            with suppress(UserError):
                records = list(_rows(*layout, csv.QUOTE_NONE))
                notes.append(f"{place}: {MARKS_ARE_KEPT}, since no CSV writer made this file")
                yield from records
                return
        elif not any(re.search('["\t\n]', cell[1:-1]) for cell in _QUOTED_CELL.findall(body)):
            notes.append(
                f"{place}: quote marks around a whole cell are taken for CSV's, and removed; "
                'to keep them, write """like this"""'
            )
    yield from _rows(*layout, csv.QUOTE_MINIMAL)


def _rows(
    path: Path,
    lines: list[str],
    start: int,
    delimiter: str,
    fields: Sequence[str],
    columns: Sequence[str],
    quoting: Any,
) -> Records:
    # Only if the header has spaces after its delimiters are they no part of the text.
    is_spaced = not columns and any(f"{delimiter} " in line for line in lines[start : start + 1])
    reader = csv.reader(
        lines[start:], delimiter=delimiter, skipinitialspace=is_spaced, strict=True, quoting=quoting
    )
    header, width, line = list(columns), len(columns), start + 1
    try:
        for cells in reader:
            if not header:
                header = [cell.strip(' "') for cell in cells]
                width = max((n for n, name in enumerate(header, 1) if name), default=0)
                if twice := [field for field in fields if header.count(field) > 1]:
                    raise UserError(f"{path}: the column {twice[0]!r} stands twice; keep one")
            elif any(map(str.strip, cells)):
                if len(cells) < width or any(map(str.strip, cells[len(header) :])):
                    raise csv.Error(f"it has {len(cells)} cells, and the header {len(header)}")
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    raise csv.Error("a quoted cell runs on over the next rows")
                yield f"line {line}", dict(zip(header[:width], cells, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path} line {line}: {error}; put quotes around a cell that holds {delimiter!r}, a "
            "quote or a line break, and double the quotes inside it"
        ) from None


def _find_header(lines: list[str], fields: Sequence[str]) -> tuple[int, str, int]:
    """Gives the first line that names most of the fields: its index, delimiter and their number.

    Any lines above it are a title.
    """

    def fit(choice: tuple[int, str]) -> tuple[int, int, int]:
        names = [plain_name(name.strip(' "\n')) for name in lines[choice[0]].split(choice[1])]
        return sum(plain_name(field) in names for field in fields), -choice[0], len(names)

    starts = range(min(len(lines), _MOST_TITLE_LINES))
    best = max(((n, mark) for n in starts for mark in _DELIMITERS), key=fit, default=None)
    return (*best, fit(best)[0]) if best else (0, ",", 0)


def _no_header(path: Path, lines: list[str], fields: Sequence[str]) -> UserError:
    first = next(line.strip() for line in lines if line.strip())
    header = ("<TAB>" if "\t" in first else ",").join(fields)
    return UserError(
        f"{path} has no header with the field {fields[0]!r}; it starts with {first[:80]!r}. If the "
        f"header is missing, add the line `{header}`, or give a fine-tune "
        f"`columns: [{', '.join(fields)}]`. If that is the header, name its fields in the settings"
    )

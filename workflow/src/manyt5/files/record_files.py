"""This module reads records with named fields from JSON Lines, Parquet and CSV files.

A bad record is an error, and is never skipped.
"""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from manyt5.files.errors import UserError, suggestion
from manyt5.files.text_files import read_text

# Each record comes with its place in the file.
Records = Iterator[tuple[str, dict[str, Any]]]
_DELIMITERS = ",\t;|"
_MOST_TITLE_LINES = 20


def read_records(path: Path, fields: Sequence[str], optional: Sequence[str] = ()) -> Records:
    readers = {".parquet": _parquet, ".csv": _csv, ".tsv": _csv}
    readers |= dict.fromkeys([".jsonl", ".ndjson", ".json"], _json)
    if path.suffix.lower() not in readers:
        raise UserError(f"{path} has an unknown ending; save it as one of {', '.join(readers)}")
    for place, record in readers[path.suffix.lower()](path, fields):
        if not all(field in record for field in fields):
            record = {_plain(key): value for key, value in record.items()} | record
            record |= {f: record[_plain(f)] for f in (*fields, *optional) if _plain(f) in record}
        if missing := [field for field in fields if field not in record]:
            raise UserError(
                f"{path} {place} has no field {missing[0]!r}; {suggestion(missing[0], record)}"
            )
        yield f"{path} {place}", record


def _plain(name: str) -> str:
    return "_".join(name.lower().split())


def _json(path: Path, _: Sequence[str]) -> Records:
    text = read_text(path)
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            # Numbers stay as they were written.
            content = json.loads(
                line.lstrip("\ufeff"), strict=False, parse_float=str, parse_int=str
            )
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path} line {number + error.lineno - 1}: not JSON ({error.msg}); put one whole "
                "object on each line"
            ) from None
        for index, record in enumerate(content if is_array else [content], 1):
            place = f"record {index}" if is_array else f"line {number}"
            if not isinstance(record, dict):
                raise UserError(f"{path} {place}: not a JSON object; give each record named fields")
            yield place, record


def _parquet(path: Path, _: Sequence[str]) -> Records:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(1_024) for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet ({error}); fetch it again") from None


def _csv(path: Path, fields: Sequence[str]) -> Records:
    lines = io.StringIO(read_text(path)).readlines()
    csv.field_size_limit(2**31 - 1)
    start, delimiter = _find_header(lines, fields)
    # Only if the header has spaces after its delimiters are they no part of the text.
    is_spaced = any(f"{delimiter} " in line for line in lines[start : start + 1])
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    header: list[str] = []
    line = start + 1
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
                yield f"line {line}", dict(zip(header, cells, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path} line {line}: {error}; put quotes around a cell that holds {delimiter!r}, a "
            "quote or a line break, and double the quotes inside it"
        ) from None


def _find_header(lines: list[str], fields: Sequence[str]) -> tuple[int, str]:
    """Gives the index and delimiter of the first line that names most of the fields.

    Any lines above it are a title.
    """

    def fit(choice: tuple[int, str]) -> tuple[int, int, int]:
        names = [_plain(name.strip(' "\n')) for name in lines[choice[0]].split(choice[1])]
        return sum(_plain(field) in names for field in fields), -choice[0], len(names)

    starts = range(min(len(lines), _MOST_TITLE_LINES))
    return max(((n, mark) for n in starts for mark in _DELIMITERS), key=fit, default=(0, ","))

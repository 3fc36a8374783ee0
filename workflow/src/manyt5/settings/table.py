"""This module reads and checks `languages.tsv`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from manyt5.files.errors import Problems, UserError, suggestion
from manyt5.files.table_cells import column_name, read_cells
from manyt5.files.validation import checked
from manyt5.files.values import Count, Listed, Switch
from manyt5.settings.names import language_code
from manyt5.settings.training import Defaults

TABLE_FILE = Path("languages.tsv")


class _Columns(Defaults):
    language: Annotated[str, AfterValidator(language_code)]
    name: str = ""
    monolingual: Switch = True
    mixtures: Listed[str] = Field(default=[])
    corpus: str | None = None
    characters: Count | None = None


@dataclass(frozen=True)
class Row:
    place: str
    language: str
    name: str
    monolingual: bool
    mixtures: tuple[str, ...]
    corpus: str | None
    characters: int | None
    settings: Mapping[str, Any]


def read_table(path: Path, problems: Problems) -> list[Row]:
    """Gives the rows that have no fault, and adds the others' faults to `problems`."""
    (header_line, header), *body = read_cells(path, "language", _Columns.model_fields)
    columns = [column_name(cell) for cell in header]
    for index, column in enumerate(columns):
        if column and column not in _Columns.model_fields:
            advice = suggestion(column, _Columns.model_fields)
            problems.add(f"{path} line {header_line}: unknown column {header[index]!r}; {advice}")
        elif column and column in columns[:index]:
            problems.add(f"{path} line {header_line}: the column {column!r} stands twice; keep one")
    rows = []
    first_lines: dict[str, int] = {}
    for line, cells in body:
        with problems.collecting():
            row = _read_row(f"{path} line {line}", columns, cells)
            first_line = first_lines.setdefault(row.language.lower(), line)
            if first_line != line:
                raise UserError(f"{row.place}: also on line {first_line}; keep one of the rows")
            rows.append(row)
    if not body:
        problems.add(f"{path} has a header and no rows; add a row for each language")
    return rows


def _read_row(place: str, columns: list[str], cells: list[str]) -> Row:
    filled = [(column, cell) for column, cell in zip(columns, cells, strict=True) if cell]
    if stray := [cell for column, cell in filled if not column]:
        raise UserError(
            f"{place}: the cell {stray[0]!r} stands under no column; name its column, or put "
            "quotes around a cell that holds the separator"
        )
    known = {column: cell for column, cell in filled if column in _Columns.model_fields}
    given = checked(_Columns, known, lambda _: place)
    return Row(
        place=f"{place} ({given['language']})",
        language=given["language"],
        name=given.get("name", given["language"]),
        monolingual=given.get("monolingual", True),
        mixtures=tuple(given.get("mixtures", ())),
        corpus=given.get("corpus"),
        characters=given.get("characters"),
        settings={key: value for key, value in given.items() if key in Defaults.model_fields},
    )

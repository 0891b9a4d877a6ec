"""CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolbox.files import replacing


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], encoding: str = "utf-8-sig") -> None:
    """Excel needs the byte order mark to read names that are not ASCII."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with replacing(path) as temporary, temporary.open("w", newline="", encoding=encoding, errors="replace") as file:
        lines: list[Sequence[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
        csv.writer(file).writerows([_cell(value) for value in line] for line in lines)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.8g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value

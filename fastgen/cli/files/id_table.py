"""Rows of ids in a CSV file, as programs and spreadsheets write them."""

from __future__ import annotations

import csv
import re
from decimal import Decimal
from pathlib import Path

from fastgen.cli.files.text import Origin, read_lines
from fastgen.cli.terminal import note

_QUOTED = re.compile(r'"[^"]*"')
_COMMENT = re.compile(r"\s*# +[^\s,;]")  # Not #REF!, which stands for a lost value.
_WRAPPING = re.compile(r'("?sep=.?"?|```\w*)\s*', re.IGNORECASE)  # Excel's hint, Markdown's fence
_NUMBER = re.compile(r"[+-]?[0-9]{1,40}([.,][0-9]{0,40})?(e[+-]?[0-9]{1,2})?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,\s'][0-9]{3})+")
# A lost value, or a printed array, is a damaged row of ids and not a heading.
_DAMAGED = re.compile(r"^#([A-Z/0]+[!?]|N/A)$|\(\[+[0-9]")
_WORD = re.compile(r"^[^\W\d]|[^\W\d]{3}")
# A space or a tab beside another separator only pads it.
_SEPARATORS = {
    ";": re.compile(";"),
    "|": re.compile(r"\|"),
    "\t": re.compile(r"[^\s,] *\t\s*[^\s,]"),
    ",": re.compile(","),
}
_TRAILING = ",; \t"
_MISSING = {"", "nan", "na", "null", "none"}
_INDEX_HEADINGS = {"", "#", "index", "row", "unnamed: 0"}

Row = tuple[Origin, list[str]]


def read_id_table(path: Path) -> list[tuple[Origin, list[int]]]:
    """Rows without values are skipped, and so, with a note, are comments and leading headings."""
    lines = []
    for origin, line in read_lines(path, only_ascii_matters=True):
        if _COMMENT.match(line):
            note(f"{origin}: skipped the comment {_excerpt(line)}")
        elif not _WRAPPING.fullmatch(line):
            lines.append((origin, line.rstrip(_TRAILING)))
    separator = _find_separator([line for _, line in lines])
    rows = [(origin, _split(origin, line, separator)) for origin, line in lines]
    rows = [(origin, cells) for origin, cells in rows if cells]

    first = next((i for i, (_, cells) in enumerate(rows) if not _is_heading(cells)), len(rows))
    headings, rows = rows[:first], rows[first:]
    if rows:
        _refuse_numbering(headings, rows)
    # Where every value has a point, as with `%.3f`, 1.000 is one.
    points_are_decimal = all("." in cell for _, cells in rows for cell in cells if cell)
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    table = [(row[0], _parse_row(*row, margin, points_are_decimal)) for row in rows]
    for origin, cells in headings:
        note(f"{origin}: skipped the heading {_excerpt(' '.join(cells))}")
    return table


def _find_separator(lines: list[str]) -> str:
    """One separator for the file, chosen without the titles, whose punctuation means nothing."""
    unquoted = (_QUOTED.sub("0", line) for line in lines)
    numeric = "\n".join(filter(_holds_ids, unquoted))
    return next((mark for mark, pattern in _SEPARATORS.items() if pattern.search(numeric)), " ")


def _holds_ids(line: str) -> bool:
    """Whether the line starts with a number, or is mostly numbers."""
    words = re.findall(r"[^\s,;|'=]+", line)
    numbers = [bool(_NUMBER.fullmatch(word)) for word in words]
    return any(numbers) and (numbers[0] or 2 * sum(numbers) > len(words))


def _split(origin: Origin, line: str, separator: str) -> list[str]:
    """The row's cells, without the empty ones at its end."""
    whole = line.strip().strip('"')
    if whole.startswith("[") and whole.endswith("]"):
        return re.findall(r"[^\s,]+", whole[1:-1])
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise origin.error(error) from None
    cells = [cell.strip().removeprefix("=").strip("\"'").strip() for cell in cells]
    while cells and cells[-1].lower() in _MISSING:
        cells.pop()
    # A spreadsheet that did not know the separator saves the whole row as one quoted cell.
    if len(cells) == 1 and separator == " " and _is_packed_row(cells[0]):
        return re.split(r"\s*[,;]\s*|\s+", cells[0])
    return cells


def _is_packed_row(cell: str) -> bool:
    could_be_one_number = _THOUSANDS.fullmatch(cell) or re.fullmatch(r"[0-9]+,0+", cell)
    return bool(re.fullmatch(r"[0-9]+([,;\s]+[0-9]+)+", cell)) and not could_be_one_number


def _is_heading(cells: list[str]) -> bool:
    """Words in every cell, or a title. A row such as `12,l3,14` is a mistake instead."""
    filled = [cell for cell in cells if cell]
    if _DAMAGED.search(filled[0]):
        return False
    if not any(_NUMBER.fullmatch(cell) for cell in filled):
        return any(_WORD.search(cell) or not re.search(r"\d", cell) for cell in filled)
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
    return (
        filled[0][:3].isalpha() and filled[0].lower() not in _MISSING and 2 * numbers < len(filled)
    )


def _refuse_numbering(headings: list[Row], rows: list[Row]) -> None:
    """pandas and R number the columns and the rows, and such numbers look like ids."""
    origin, header = headings[-1] if headings else rows[0]
    names = [cell for cell in header if cell]
    width = max(len(cells) for _, cells in rows)
    counts_from_zero = names == [str(column) for column in range(len(names))]
    if counts_from_zero and len(rows) > 1 and len(header) == width > 1:
        raise origin.error(
            f"{_excerpt(','.join(header))} looks like column numbers; remove the row or, "
            "if these are ids, put a header such as `ids` above it"
        )
    if headings and header[0].lower() in _INDEX_HEADINGS and width > 1:
        first_column = [cells[0] for _, cells in rows]
        if any(first_column == [str(start + i) for i in range(len(rows))] for start in (0, 1)):
            raise origin.error("the first column looks like row numbers; remove it, or rename it")


def _parse_row(
    origin: Origin, cells: list[str], margin: int, points_are_decimal: bool
) -> list[int]:
    """The first `margin` columns are empty in every row."""
    ids = []
    for column, cell in enumerate(cells[margin:], margin + 1):
        try:
            ids.append(_parse_id(cell, points_are_decimal))
        except ValueError as error:
            raise origin.error(f"column {column}: {error}") from None
    return ids


def _parse_id(cell: str, points_are_decimal: bool) -> int:
    if not cell:
        raise ValueError("an empty cell before an id")
    if _THOUSANDS.fullmatch(cell) and not (points_are_decimal and cell.endswith(".000")):
        raise ValueError(f"{_excerpt(cell)} is ambiguous; write ids without thousands separators")
    if _is_packed_row(cell):
        raise ValueError(f"{_excerpt(cell)} is several ids; use one separator throughout the file")
    if not _NUMBER.fullmatch(cell):
        raise ValueError(
            f"{_excerpt(cell)} is not a number; a CSV file holds ids, and text goes in a .txt file"
        )
    value = Decimal(cell.replace(",", "."))
    if value < 0 or value != int(value):
        raise ValueError(f"{_excerpt(cell)} is not an id, which is a whole number from 0 up")
    return int(value)


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")

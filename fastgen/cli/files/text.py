"""Text and JSON Lines, however they were saved."""

from __future__ import annotations

import codecs
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MAX_FILE_BYTES = 1 << 28
STANDARD_INPUT = Path("-")

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_END = re.compile(r"\r*\n|\r")
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


class Origin(NamedTuple):
    """Where a piece of input came from, for messages."""

    source: str
    number: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.source}, {self.unit} {self.number}"

    def error(self, cause: object) -> ValueError:
        return ValueError(f"{self}: {cause}")


def read_text(path: Path, only_ascii_matters: bool = False) -> str:
    """The file's text without byte-order marks, and with `\\n` for every kind of line end."""
    if path == STANDARD_INPUT:
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    else:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\x93NUMPY")):
        raise ValueError(f"{path} is a workbook, an archive or an array, not text")

    encoding = _detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not (only_ascii_matters and encoding == "utf-8"):
            before = data[: error.start].decode(encoding, errors="replace")
            raise Origin(str(path), len(_LINE_END.findall(before)) + 1).error(
                f"byte 0x{data[error.start]:02X} is not {encoding.upper()}; save the file as UTF-8"
            ) from None
        text = data.decode("latin-1")
    text = _LINE_END.sub("\n", text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Origin(str(path), line).error("a zero byte is not text; save the file as UTF-8")
    # Joined files have a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _detect_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of its ASCII characters.
    sample = data[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if abs(even - odd) > len(sample) // 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def read_lines(path: Path, only_ascii_matters: bool = False) -> Iterator[tuple[Origin, str]]:
    """The lines that are not blank."""
    for number, line in enumerate(read_text(path, only_ascii_matters).split("\n"), 1):
        if line.strip():
            yield Origin(str(path), number), line


def read_records(path: Path) -> Iterator[tuple[Origin, dict[str, Any]]]:
    """The objects of JSON Lines, which may be indented or wrapped in an array. Null means unset."""
    text = read_text(path).rstrip()
    if text.lstrip().startswith("[") and text.endswith("]"):
        text = text[:-1].replace("[", " ", 1)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_not_json)
    line, counted, end = 1, 0, 0
    while (start := _skip_separators(text, end)) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        origin = Origin(str(path), line)
        try:
            record, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"{error.lineno}:{error.colno}"
            raise origin.error(f"not valid JSON: {error.msg} ({place})") from None
        except (ValueError, RecursionError) as error:
            raise origin.error(error) from None
        if not isinstance(record, dict):
            raise origin.error('each line must be a JSON object, such as {"prompt": "Hello"}')
        yield origin, {key: value for key, value in record.items() if value is not None}


def _skip_separators(text: str, position: int) -> int:
    match = _BETWEEN_RECORDS.match(text, position)
    return match.end() if match else position


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"the key {key!r} appears twice")
        record[key] = value
    return record


def _not_json(constant: str) -> float:
    raise ValueError(f"{constant} is not valid JSON")

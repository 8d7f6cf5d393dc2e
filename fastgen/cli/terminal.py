"""What the commands show: results on stdout; notes and progress on stderr."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, NoReturn, TextIO

if TYPE_CHECKING:
    from tqdm import tqdm

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FEWEST_ITEMS_FOR_A_BAR = 8


def show(text: str, end: str = "\n") -> None:
    _write(sys.stdout, text + end)


def note(message: str) -> None:
    _write(sys.stderr, f"fastgen: {message}\n")


def progress_bar(total: int, unit: str, hidden: bool = False) -> tqdm[NoReturn]:
    """A bar for many items. It is redrawn less often in a log than on a terminal."""
    from tqdm import tqdm

    return tqdm(
        total=total,
        unit=unit,
        file=sys.stderr,
        disable=hidden or total < _FEWEST_ITEMS_FOR_A_BAR,
        mininterval=0.1 if sys.stderr.isatty() else 10,
    )


def _write(stream: TextIO, text: str) -> None:
    # A prompt or a model's output must not be able to give the terminal commands.
    if stream.isatty():
        text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()

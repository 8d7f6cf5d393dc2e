"""Writes generation logits to an .npy file a row at a time."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

# The shape is known only at the end, so the header gets room for any.
_HEADER_BYTES = 256


class LogitsWriter:
    """float32 `[requests, hypotheses, longest output, vocabulary]`, zero-padded.

    Rows arrive in any order and the longest output is not known, so each sequence has room for
    `max_steps` in a sparse file, and `finish` closes the gaps.
    """

    def __init__(self, file: BinaryIO, requests: int, hypotheses: int, max_steps: int) -> None:
        self._file = file
        self._lengths = np.zeros((requests, hypotheses), np.int64)
        self._max_steps = max_steps
        self._row_bytes = 0

    def add(self, request: int, hypothesis: int, step: int, logits: ArrayLike) -> None:
        row = np.asarray(logits, "<f4").tobytes()
        self._row_bytes = len(row)
        self._seek((request * self._lengths.shape[1] + hypothesis) * self._max_steps + step)
        self._file.write(row)
        self._lengths[request, hypothesis] = step + 1

    def finish(self) -> None:
        longest = int(self._lengths.max())
        if longest < self._max_steps:
            self._close_gaps(longest)
        self._file.truncate(_HEADER_BYTES + self._lengths.size * longest * self._row_bytes)
        shape = (*self._lengths.shape, longest, self._row_bytes // 4)
        fields = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
        magic = np.lib.format.magic(1, 0)
        length = _HEADER_BYTES - len(magic) - 2
        self._file.seek(0)
        self._file.write(magic + length.to_bytes(2, "little") + fields.ljust(length - 1) + b"\n")

    def _close_gaps(self, longest: int) -> None:
        """Rows only move towards the start, so none is overwritten before it is read."""
        for sequence, length in enumerate(self._lengths.flat):
            for step in range(longest):
                self._seek(sequence * self._max_steps + step)
                row = self._file.read(self._row_bytes) if step < length else bytes(self._row_bytes)
                self._seek(sequence * longest + step)
                self._file.write(row)

    def _seek(self, row: int) -> None:
        self._file.seek(_HEADER_BYTES + row * self._row_bytes)

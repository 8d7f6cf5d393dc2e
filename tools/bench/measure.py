"""Interleaved measurements, and their rows in a table."""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

OURS = "fastgen"


@dataclass(frozen=True)
class Setup:
    python: str  # of the environment that has fastgen
    threads: int
    rounds: int
    cache: Path
    small: Path  # the models' folders
    large: Path


@dataclass
class Row:
    """Each engine's result in each round. fastgen is held against the best of `rivals`."""

    label: str
    samples: dict[str, list[float]]
    higher_is_better: bool
    rivals: tuple[str, ...]
    target: float | None = None
    notes: dict[str, str] = field(default_factory=dict)

    def median(self, engine: str) -> float:
        return statistics.median(self.samples[engine])

    @property
    def rival(self) -> str:
        return (max if self.higher_is_better else min)(self.rivals, key=self.median)

    @property
    def ratio(self) -> float:
        """How many times better fastgen is: the median over rounds, which cancels slow drift."""
        pairs = zip(self.samples[OURS], self.samples[self.rival], strict=True)
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        return ratio if self.higher_is_better else 1 / ratio

    def cell(self, engine: str) -> str:
        """The median, and half the range as a share of it."""
        if engine not in self.samples:
            return ""
        values, middle = self.samples[engine], self.median(engine)
        spread = f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 else ""
        return (f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}") + spread

    def verdict(self) -> list[str]:
        if self.target is None:
            return [f"{self.ratio:.2f}", ""]
        missed = "" if self.ratio >= self.target else ", **missed**"
        return [f"{self.ratio:.2f}", f"{self.target:.3g}{missed}"]


def interleave(
    label: str, engines: Mapping[str, Callable[[int], float]], rounds: int, warm_up: bool = True
) -> dict[str, list[float]]:
    """Give each engine a turn in each round, with the round's number as its seed."""
    print(label, file=sys.stderr, flush=True)
    samples: dict[str, list[float]] = {name: [] for name in engines}
    for number in range(-warm_up, rounds):
        for name in list(engines)[:: -1 if number % 2 else 1]:
            value = engines[name](number + 1)
            if number >= 0:
                samples[name].append(value)
    return samples


def table(heading: str, rows: list[Row]) -> str:
    engines = list(dict.fromkeys(name for row in rows for name in row.samples))
    notes = list(dict.fromkeys(name for row in rows for name in row.notes))
    header = [heading, *engines, "Ratio", "Target", *notes]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        cells = [row.cell(engine) for engine in engines]
        lines.append([row.label, *cells, *row.verdict(), *(row.notes.get(n, "") for n in notes)])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)

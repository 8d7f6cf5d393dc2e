"""The outcome of a run, and its table."""

from collections import Counter
from dataclasses import dataclass, field

NOT_SERVED = "does not serve the ops marked n/a"


@dataclass(frozen=True)
class Failure:
    op: str
    backend: str
    case: str
    reason: str
    command: str  # runs this case alone

    def __str__(self) -> str:
        return f"{self.op} on {self.backend}, {self.case}: {self.reason}\n    {self.command}"


@dataclass
class Report:
    """`passed` counts the cases of each (op, back end), and `unavailable` says why none ran."""

    ops: list[str]
    backends: list[str]
    passed: Counter[tuple[str, str]] = field(default_factory=Counter)
    unavailable: dict[tuple[str, str], str] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)

    def __str__(self) -> str:
        rows = [["op", *self.backends]]
        rows += [[op, *(self._cell(op, backend) for backend in self.backends)] for op in self.ops]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        reasons = {_footnote(backend, why): None for (_, backend), why in self.unavailable.items()}
        failures = [f"FAILED {failure}" for failure in self.failures]
        total = f"{self.passed.total()} passed, {len(self.failures)} failed"
        parts = ("\n".join(lines) for lines in (table, reasons, failures, [total]))
        return "\n\n".join(part for part in parts if part)

    def _cell(self, op: str, backend: str) -> str:
        if (op, backend) in self.unavailable:
            return "n/a"
        if any((failure.op, failure.backend) == (op, backend) for failure in self.failures):
            return "FAILED"
        return f"passed {self.passed[op, backend]}" if self.passed[op, backend] else "-"


def _footnote(backend: str, why: str) -> str:
    return f"{backend} {why}" if why == NOT_SERVED else f"{backend} is not available (n/a): {why}"

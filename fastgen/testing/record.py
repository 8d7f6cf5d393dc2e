"""What the suite knows about one op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgen.testing.compare import Values
from fastgen.testing.draw import Draw

if TYPE_CHECKING:
    from fastgen.testing.probe import Probe

Given = SimpleNamespace  # a reference's own copy of a call's arguments
Call = Callable[[Values, tuple[Any, ...] | None], Sequence[Any]]


class Refused(Exception):
    """Raised by a reference for values that the op must refuse, changing nothing."""


@dataclass(frozen=True)
class Edge:
    """A fixed call. Its results must match the reference, and the values stated in `known`."""

    name: str
    arguments: Values
    known: Values = field(default_factory=dict)


@dataclass(frozen=True)
class Record:
    """One op's reference and cases.

    Attributes:
        call: runs the op on a target's arrays, into the given outputs if there are any.
        reference: changes its copy of the arguments as the op does, and returns the results.
        generate: the arguments of a random call.
        example: a valid call with every tensor. Each gets a wrong dtype, rank and length in turn.
        outputs: a name for each result of `call`.
        edges: fixed calls.
        errors: replacements for arguments of `example`, to be refused by the first one's name.
        free_length: the tensors of `example` whose first axis may be shortened.
        properties: checks that need several calls.
        invariances: properties that only an `invariant` target promises.
        takes_out: whether the caller may supply the outputs.
        host: the arguments that stay in host memory on every back end.
        kernel: the native op behind it, if that has another name.
    """

    name: str
    call: Call
    reference: Callable[[Given], Values | None]
    generate: Callable[[Draw], Values]
    example: Callable[[], Values]
    outputs: tuple[str, ...] = ()
    edges: Callable[[], Iterable[Edge]] = tuple
    errors: Sequence[Mapping[str, Any]] = ()
    free_length: tuple[str, ...] = ()
    properties: tuple[Callable[["Probe", Draw], None], ...] = ()
    invariances: tuple[Callable[["Probe", Draw], None], ...] = ()
    takes_out: bool = False
    host: tuple[str, ...] = ()
    kernel: str = ""

    def expect(self, arguments: Values) -> Values:
        """Every array argument as the call should leave it, and the results."""
        given = Given(**arguments | {k: v.copy() for k, v in arrays_of(arguments).items()})
        with np.errstate(all="ignore"):
            results = self.reference(given) or {}
        return {name: getattr(given, name) for name in arrays_of(arguments)} | results


def arrays_of(arguments: Values) -> Values:
    return {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}


def positional(function: Callable[..., Any]) -> Call:
    """Calls `function` with the arguments in their order."""

    def call(arguments: Values, out: object) -> Sequence[Any]:
        results = function(*arguments.values())
        return results if isinstance(results, tuple | list) else [results]

    return call

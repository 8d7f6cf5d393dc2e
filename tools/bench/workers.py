"""Each engine runs in a process of its own, in its own environment, and answers calls as JSON."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


class Worker:
    """Starts `script`, which builds an engine from `options`. An idle worker uses no CPU."""

    def __init__(self, python: str, script: str, **options: Any) -> None:
        self._script = script
        command = [python, str(Path(__file__).with_name(script)), json.dumps(options)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._read()

    def call(self, method: str, **arguments: Any) -> Any:
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        return self._read()

    def _read(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise SystemExit(f"{self._script} stopped with status {self._process.wait()}")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def serve(*engines: type) -> None:
    """Build the engine that the options name, and answer calls until the input ends."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not be taken for a reply
    options = json.loads(sys.argv[1])
    engine = {engine.__name__: engine for engine in engines}[options.pop("engine")](**options)
    print("null", file=replies, flush=True)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(engine, method)(**arguments)), file=replies, flush=True)

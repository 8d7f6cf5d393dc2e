"""What this process may use of the machine, within its affinity mask and its cgroups."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def cgroup_folders(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """This process's cgroup folders for a controller (v1 or v2), and their ancestors."""
    for line in read_words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents))


def read_words(path: Path) -> list[str]:
    """The words in a kernel file; none if it cannot be read."""
    try:
        return path.read_text().split()
    except OSError:
        return []


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0))
    for folder in cgroup_folders("cpu", root):
        limit = read_words(folder / "cpu.max") or (
            read_words(folder / "cpu.cfs_quota_us") + read_words(folder / "cpu.cfs_period_us")
        )
        if len(limit) == 2 and all(word.isdecimal() for word in limit):
            cores = min(cores, max(1, math.ceil(int(limit[0]) / int(limit[1]))))
    return cores

"""Sizes that are refused at once, instead of running on and on or ending in a memory error."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from tfa_ext._core.errors import require

MOST_COPIES = 2**16  # Gymnasium environments in a batch, dropout draws, and a front's preferences.
MOST_IMAGINED_STEPS = 2**10
MOST_PROCESSES = 2**10  # Workers, or actors on one machine.
MOST_ROWS = 2**24  # In the batches of one call.
MOST_WEIGHTS = 2**28  # In one layer.
_BYTES_PER_WEIGHT = 20  # Itself, its gradient, and the default optimizer's three vectors.
_GIB = 2**30
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def require_within(name: str, value: int, lowest: int, highest: int) -> None:
    require(
        lowest <= value <= highest, f"{name} must be from {lowest} to {highest:,}, not {value:,}."
    )


def require_layer(shape: tuple[int, ...]) -> None:
    weights, what = math.prod(shape), f"A layer of {' x '.join(f'{n:,}' for n in shape)} weights"
    fix = "use smaller layers or observations"
    require(weights <= MOST_WEIGHTS, f"{what} is past the limit of {MOST_WEIGHTS:,}: {fix}.")
    require_room(weights * _BYTES_PER_WEIGHT, what, fix)


def require_room(size: float, what: str, fix: str) -> None:
    """Refuses `size` more bytes unless the machine, the container and the process allow them."""
    if size > _GIB / 16:  # Below that, reading the limits takes longer than it is worth.
        room = min(_limits())
        require(
            size <= room,
            f"{what} needs {size / _GIB:,.1f} GiB of memory, and this process may have "
            f"{room / _GIB:,.1f}: {fix}.",
        )


def _limits() -> Iterator[int]:
    page = os.sysconf("SC_PAGE_SIZE")
    yield page * os.sysconf("SC_PHYS_PAGES")
    pages = _read(Path("/proc/self/statm")).split() or ["0"] * 6
    for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - page * int(used)
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # Versions 1 and 2.
        for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
            if (text := _read(_CGROUPS / controllers / group / name).strip()).isdigit():
                yield int(text)


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

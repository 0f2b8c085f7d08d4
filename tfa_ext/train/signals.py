"""Lets a run save before Ctrl-C or SIGTERM ends it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Notes a first SIGINT or SIGTERM in the list, and raises it after the block.

    A second Ctrl-C acts at once. SIGTERM may come twice, from a scheduler and from a parent.
    """
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}

    def note(number: int, _: Any) -> None:
        caught.append(number)
        signal.signal(signal.SIGINT, usual[signal.SIGINT])

    for number in usual:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
        raise KeyboardInterrupt  # The usual handler let it pass, but the run is unfinished.

"""Lets a stored run be built with the defaults of the release that began it.

Edition 1 flattens stacked frames, puts a mask from `info` or `action_masks()` beside a Dict
observation that has one already, and never batches a user's function of a single task.
Up to edition 2, a baseline is fitted before the policy moves, a player of an OpenSpiel game is
not told its seat, players with a common reward are rivals, and a run's fitted Q is discounted.
"""

import contextlib
import contextvars
from collections.abc import Iterator

NEWEST = 3
_edition = contextvars.ContextVar("edition", default=NEWEST)


def present() -> int:
    return _edition.get()


@contextlib.contextmanager
def building(edition: int) -> Iterator[None]:
    token = _edition.set(edition)
    try:
        yield
    finally:
        _edition.reset(token)

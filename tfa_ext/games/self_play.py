"""Who the policy plays against, and at how many tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_within
from tfa_ext.games.loop import POOL, PRESENT, Plan, SelfPlayLoop
from tfa_ext.games.opponents import fingerprints_of, name_of
from tfa_ext.games.setting import Setting, setting_of
from tfa_ext.train import Loop, UpdateSchedule

_POOL_SHARE, _LARGEST_POOL = 0.25, 1000


@configurable
class SelfPlay:
    """A `Trainer`'s `loop` for a game. The policy learns from every seat that it takes.

    The environment's `batch_size` is the number of seats that are learned from at once. They are
    spread over tables, each of which keeps one kind of opponent, so shares are rounded to whole
    tables. What the two shares below leave is for games against the present policy.

    Args:
      pool: the share of games against past selves; a quarter if there are two teams or more.
        The `rating` in the logs is the policy's Elo rating from these games.
      fixed: (opponent, share) pairs, with opponents as in `load_game`.
      pool_size, pool_interval: the pool holds so many past selves, one for every so many steps.
    """

    def __init__(
        self,
        pool: float | None = None,
        fixed: Sequence[Any] = (),
        pool_size: int = 20,
        pool_interval: int = 10_000,
    ) -> None:
        require(
            all(isinstance(x, tuple | list) and len(x) == 2 for x in fixed)
            and all(isinstance(share, int | float) for _, share in fixed),
            f"SelfPlay.fixed must be pairs of an opponent and its share, not {fixed!r}.",
        )
        self._fixed = [
            (opponent, share) for opponent, share in fixed if name_of(opponent) and share
        ]
        shares = [pool or 0.0, *(share for _, share in fixed)]
        require(
            min(shares) >= 0 and sum(shares) <= 1 + 1e-9,
            f"SelfPlay's shares cannot be negative, or add up to more than 1: {shares}.",
        )
        require_within("SelfPlay.pool_size", pool_size, 1, _LARGEST_POOL)
        require(pool_interval >= 1, f"SelfPlay.pool_interval cannot be {pool_interval}.")
        self._pool, self._size, self._interval = pool, pool_size, pool_interval

    def __call__(
        self, environment: Any, schedule: UpdateSchedule, seed: int, is_pretrained: bool = False
    ) -> Loop:
        setting = setting_of(environment, "SelfPlay")
        tables = self._tables(setting, environment.batch_size)
        plan = Plan(tables, [x for x, _ in self._fixed], self._size, self._interval)
        return SelfPlayLoop(setting, schedule, plan, np.random.default_rng(seed), is_pretrained)

    def fingerprints(self, environment: Any) -> dict[str, str]:
        """Of the opponents that a run must find unchanged when it resumes."""
        setting = setting_of(environment, "SelfPlay")
        return fingerprints_of(
            [*(x for x, _ in self._fixed), *[setting.others] * setting.has_others]
        )

    def _tables(self, setting: Setting, seats: int) -> list[tuple[Any, int]]:
        """Each table's kind, and how many of its seats are learned from."""
        has_rivals = len(setting.teams) > 1
        require(
            has_rivals or not (self._pool or self._fixed),
            "With one team, there is no seat for SelfPlay's opponents: use load_game.others.",
        )
        shares: dict[Any, float] = {i: share for i, (_, share) in enumerate(self._fixed)}
        usual = min(_POOL_SHARE * has_rivals, 1 - sum(shares.values()))
        shares[POOL] = usual if self._pool is None else self._pool
        shares[PRESENT] = 1 - sum(shares.values())
        counts = {kind: 0 for kind, share in shares.items() if share > 1e-9}
        tables, left = [], seats
        while left:  # One of each kind first, and then by the Sainte-Lague rule.
            kind = min(counts, key=lambda x: counts[x] and (counts[x] + 0.5) / shares[x])
            most = len(setting.seats) if kind == PRESENT else min(map(len, setting.teams))
            tables.append((kind, min(most, left)))
            counts[kind], left = counts[kind] + 1, left - tables[-1][1]
        require(
            all(counts.values()),
            f"A batch_size of {seats} leaves no table for some of SelfPlay's {len(counts)} kinds "
            "of opponent: raise load_environment.batch_size.",
        )
        return tables

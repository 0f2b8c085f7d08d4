"""Every pair of values of five options meets in some cell, which learns a task or is refused."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.toys import Toy
from tfa_ext import InputError
from tfa_ext import optimizers as o
from tfa_ext.agents import ModularAgent
from tfa_ext.environments import load
from tfa_ext.estimators import Estimator, ValueBootstrap
from tfa_ext.networks import PolicyNetwork, StateValueNetwork, Trunk
from tfa_ext.objectives import PolicyGradient, StateValue
from tfa_ext.train import Trainer, UpdateSchedule

OPTIMIZERS = {
    "gradient": lambda: o.MultiStep(o.Gradient(None, 0.01), 4),
    "natural": lambda: o.LineSearch(o.NaturalGradient(0.03), max_kl=0.03),
    "evolution": lambda: o.MultiStep(o.Evolution(0.05, 8), 6),
}
BOX, VECTOR = spaces.Box(2, 4, (1,)), spaces.MultiDiscrete([3, 2])
# A space, and the right action for each of the two cues.
ACTIONS = {
    "bernoulli": (spaces.MultiBinary(1), [[0], [1]]),
    "categorical": (VECTOR, [[2, 0], [1, 1]]),
    "gaussian": (BOX, [[2.5], [3.5]]),
    "squashed": (BOX, [[2.5], [3.5]]),
    "beta": (BOX, [[2.5], [3.5]]),
    "mixed": (spaces.Tuple([BOX, VECTOR]), [[3.5, 2, 0], [2.5, 1, 1]]),
}
OPTIONS = (OPTIMIZERS, range(1, 9), ACTIONS, (False, True), (False, True))


class Cued(Toy):
    """The second of two steps pays 1 for the right action, and about 0.5 for ignoring the cue."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, kind, is_masked, hides_cue):
        self.action_space, self.answers = ACTIONS[kind]
        self.kind, self.is_masked, self.hides_cue = kind, is_masked, hides_cue

    def draw(self):
        self.cue = self.np_random.integers(2)

    def see(self):
        seen = np.float32([0 if self.hides_cue and self.age else 2 * self.cue - 1])
        if not self.is_masked:
            return seen, {}
        sizes = [3, 2] if self.kind in ("categorical", "mixed") else [2]
        self.rows = [self.np_random.random(size) < 0.8 for size in sizes]
        for row, right in zip(self.rows, self.answers[self.cue][-len(sizes) :]):
            row[int(right) % len(row)] = True
        flat = np.concatenate(self.rows)
        return seen, {"action_mask": (None, flat) if self.kind == "mixed" else flat}

    def pay(self, action):
        taken = np.concatenate(tf.nest.flatten(action))
        if self.is_masked:
            assert all(row[int(a)] for row, a in zip(self.rows, taken[-len(self.rows) :]))
        misses = np.minimum(np.abs(taken - self.answers[self.cue]), 1) ** 2
        return self.age * (1 - misses.mean()), self.age == 1


def is_refused(cell):
    return cell[3] and ACTIONS[cell[2]][0] is BOX


def covering_cells():
    def pairs(cell):
        return set(itertools.combinations(enumerate(cell), 2))

    cells, everything = [], list(itertools.product(*OPTIONS))
    missing = set().union(*map(pairs, everything))
    # Cells that can learn come first, so that a refusal never stands in for another pair.
    for pool in ([cell for cell in everything if not is_refused(cell)], everything):
        while pairs(best := max(pool, key=lambda cell: len(pairs(cell) & missing))) & missing:
            cells.append(best)
            missing -= pairs(best)
    assert not missing
    return cells


def assemble(time_step_spec, action_spec, optimizer, row, kind, is_recurrent):
    def trunk():
        return Trunk(
            () if is_recurrent else (4,), cell="gru" if is_recurrent else None, cell_size=4
        )

    def actor():
        return PolicyNetwork(trunk(), kind if kind in ("squashed", "beta") else "gaussian", -0.5)

    objective, has_objective = PolicyGradient(clip=0.2), not row % 2
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=actor(),
        objective=objective if has_objective else objective + 0.5 * StateValue(),
        optimizer=OPTIMIZERS[optimizer](),
        estimator=Estimator(1.0, None, ValueBootstrap(), advantage=True, normalize_advantages=True),
        baseline=None if row < 5 else actor() if row == 7 else StateValueNetwork(trunk()),
        baseline_objective=StateValue() if has_objective else None,
        baseline_optimizer=o.Gradient(None, 0.01) if (row - 1) & 2 else None,
        summaries=(),
        seed=0,
    )


CELLS = [
    pytest.param(
        cell,
        id="-".join(map(str, cell)),
        marks=[pytest.mark.slow] * (i > 1 and not is_refused(cell)),
    )
    for i, cell in enumerate(covering_cells())
]


@pytest.mark.parametrize("cell", CELLS)
def test_cell(cell, tmp_path):
    optimizer, row, kind, is_masked, is_recurrent = cell

    def make():
        return Trainer(
            tmp_path,
            lambda seed: load(
                lambda: Cued(kind, is_masked, is_recurrent), batch_size=16, seed=seed
            ),
            lambda *specs: assemble(*specs, optimizer, row, kind, is_recurrent),
            lambda agent: UpdateSchedule(agent, batch_size=12),
            steps=30_000,
            eval_interval=1000,
            eval_episodes=64,
            callbacks=[lambda metrics: metrics.get("eval_return_mean", 0) > 0.98],
            progress=False,
        )

    if is_refused(cell):
        with pytest.raises(InputError, match="float action cannot have a mask"):
            make()
    else:
        trainer = make()
        trainer.run()
        # Fresh episodes, as a lucky evaluation ends the run. Ignoring the cue scores up to 0.75.
        assert trainer.evaluate(256, seed=1).mean() > 0.95

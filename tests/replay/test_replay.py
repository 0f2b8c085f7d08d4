import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.specs import tensor_spec

from tests.helpers import LAST, choices, experience, frequencies, make_agent
from tfa_ext import InputError
from tfa_ext.acting import make_actor
from tfa_ext.environments import load
from tfa_ext.loops.collection import Collector
from tfa_ext.objectives import Imitation
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.replay import PrioritizedMemory, RecentMemory, UniformMemory
from tfa_ext.replay.base import Window
from tfa_ext.replay.rows import RowFormat


def format_of(observation):
    return RowFormat(make_agent(observation, objective=Imitation()).collect_data_spec)


def numbered(memory, window, unit="timesteps"):
    """Returns a function that adds rows from four environments that number their steps."""
    environment = load("tests.toys:Numbered-v0", batch_size=4, seed=0)
    policy = MaskedRandomPolicy(
        *tensor_spec.from_spec((environment.time_step_spec(), environment.action_spec()))
    )
    collector, actor = (
        Collector(environment, policy),
        make_actor(policy, 4, np.random.default_rng(0)),
    )
    memory.build(collector.format, Window(window), unit, 0)

    def add(count):
        rows = collector.collect(actor, count)
        memory.add(rows)
        return rows, collector.upcoming(actor)

    return add


def require_unmixed(windows):
    number, clock = np.moveaxis(windows["observation"], -1, 0)
    assert (number == number[..., :1]).all()
    # After a true end, a stream's closing row need not hold the final observation.
    is_known = (windows["discount"][..., :-1] != 0) | (np.diff(clock) != 0)
    assert_array_equal(np.diff(clock)[is_known], (windows["step_type"][..., :-1] != LAST)[is_known])


@pytest.mark.parametrize("kind", [UniformMemory, PrioritizedMemory])
def test_windows_are_unmixed_and_cover_exactly_what_is_kept(kind):
    memory = kind(capacity=4 * 50 + 2)
    add = numbered(memory, 4)
    rows = np.concatenate([add(count)[0] for count in (1, 70, 3, 30)])
    windows = memory.sample(500, 20, None).rows
    require_unmixed(windows)
    kept = rows.ravel()[-202 : -3 * 4]
    starts, counts = np.unique(
        windows["reward"][..., 0] + 1j * windows["observation"][..., 0, 0], return_counts=True
    )
    kept = kept[kept["step_type"] != LAST]
    assert set(starts) == set(kept["reward"] + 1j * kept["observation"][:, 0])
    assert counts.max() < 2.5 * counts.min()


def test_rollouts_overlap_by_one_row():
    memory = RecentMemory()
    add = numbered(memory, None, "rows")
    windows = [memory.sample(300, 1, add(300)[1]).rows[0] for _ in range(5)]
    require_unmixed(np.stack(windows))
    for before, after in zip(windows, windows[1:]):
        assert_array_equal(before["observation"][:, -1], after["observation"][:, 0])


def test_episodes_come_whole():
    memory = RecentMemory()
    numbered(memory, None, "episodes")(60)
    episodes = memory.sample(10, 1, None).rows[0]
    require_unmixed(episodes)
    assert (episodes["step_type"][:, 0] == 0).all() and (episodes["step_type"][:, -1] == LAST).all()


def test_prioritised_draws_and_weights_match_their_formulas():
    memory, row_format = (
        PrioritizedMemory(2000, alpha=0.5, beta=0.8, epsilon=0.25),
        format_of(tf.TensorSpec([1])),
    )
    memory.build(row_format, Window(2), "timesteps", 0)
    memory.add(row_format.pack(experience(range(1200))).T.copy())
    errors = np.tile([0.0, 1.0, 3.0, 9.0], 300)
    memory.update_priorities(np.arange(1200), errors)
    sample, priorities = memory.sample(60_000, 1, None), (errors + 0.25) ** 0.5
    assert_array_equal(sample.rows["reward"][..., 0], sample.keys)
    assert_allclose(frequencies(sample.keys % 4, 4), priorities[:4] / priorities[:4].sum(), 0.03)
    assert_allclose(frequencies(sample.keys // 300, 4), 0.25, 0.03)
    assert_allclose(sample.weights, (priorities[sample.keys] / priorities.min()) ** -0.8, 1e-5)
    memory.update_priorities(np.arange(2), np.array([np.inf, np.nan]))
    assert np.isfinite(memory.sample(100, 1, None).weights).all()


def test_records_keep_every_dtype_through_a_compiled_graph():
    spec = {
        name: tf.TensorSpec([3, 3, 1], name) for name in ("uint8", "bool", "float64", "float16")
    }
    row_format = format_of({**spec, "int": choices(3)})
    window = tensor_spec.sample_spec_nest(
        tf.nest.map_structure(
            lambda s: tensor_spec.BoundedTensorSpec(s.shape, tf.int32, 0, 1), row_format.spec
        ),
        outer_dims=[2, 3],
    )
    window = tf.nest.map_structure(
        lambda x, s: tf.cast(x, s.dtype).numpy(), window, row_format.spec
    )
    words = row_format.pack(window).view(np.int32).reshape(2, 3, -1)
    decoded = tf.function(row_format.decode, jit_compile=True)(words)
    tf.nest.map_structure(
        lambda a, b: assert_array_equal(a.numpy(), b, strict=True), decoded, window
    )
    assert_array_equal(row_format.encode(decoded), words)


def test_a_million_cartpole_steps_take_under_150_mb():
    row_format = format_of(tf.TensorSpec([4]))
    tracemalloc.start()
    PrioritizedMemory(1_000_000).build(row_format, Window(2), "timesteps", 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 40e6 < peak < 150e6


def test_a_capacity_that_cannot_fit_is_refused_with_its_size():
    frames = format_of(tf.TensorSpec([84, 84, 4], tf.uint8))
    with pytest.raises(InputError, match=r"needs 26,3\d\d\.\d GiB"):
        UniformMemory(10**9).build(frames, Window(2), "timesteps", 0)

"""What each seat of a game is shown, paid and trained on."""

import functools
import sys

import numpy as np
import pyspiel
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy

from tests.helpers import FIRST, LAST, linear
from tests.toy_games import Forgetful, Heist, Scripted, Together, mask_at
from tfa_ext import InputError, environments, presets
from tfa_ext.games import SelfPlay, Strength, load_game
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.train import UpdateSchedule

SCRIPT = [
    ("a", {"a": 1, "b": 2}, ""),  # b is paid before its first turn.
    ("a", {"a": 4, "c": 8}, ""),  # a moves twice running.
    ("b", {"a": 16, "b": 32}, ""),
    ("c", {"b": 64, "c": 128}, "b"),  # b leaves early, paid on another's move.
    ("a", {"c": 256}, ""),
    ("c", {"a": 512, "c": -1}, "aC"),  # a is paid on another's last move, and c is cut off.
]
# By seat: (moves so far, reward, discount) for each step, and the moves so far at the end.
BY_HAND = {
    0: ([(0, 1, 1), (1, 4 + 16, 1), (4, 512, 0)], 6),
    1: ([(2, 32 + 64, 0)], 4),
    2: ([(3, 128 + 256, 1), (5, -1, 1)], 6),
}


def played(game, seats, rows, self_play=None, chunk=5, **options):
    """The rows [T, B] that self-play stores, and its loop."""
    environment = load_game(game, batch_size=seats, seed=0, **options)
    specs = environment.time_step_spec(), environment.action_spec()
    agent = presets.ppo(*specs, network=linear(), baseline=linear(), seed=0)
    schedule = UpdateSchedule(agent, frequency="never")
    schedule.rows_until_due = lambda width: chunk
    loop = (self_play or SelfPlay(pool=0.0))(environment, schedule, 0)
    parts = [schedule.collected.unpack(loop.iterate(False)[0]) for _ in range(rows // chunk)]
    return tf.nest.map_structure(lambda *x: np.concatenate(x), *parts), loop


def episodes_in(rows):
    """Each whole one, with its boundary row."""
    assert_array_equal(
        rows.next_step_type[:-1][rows.step_type[1:] != LAST],
        rows.step_type[1:][rows.step_type[1:] != LAST],
    )
    for column, kinds in enumerate(rows.step_type.T):
        ends = np.flatnonzero(kinds == LAST)
        for start in np.flatnonzero(kinds == FIRST):
            if (ends > start).any():
                steps = slice(start, ends[ends > start][0] + 1)
                assert (
                    FIRST not in kinds[steps][1:] and rows.next_step_type[steps, column][-2] == LAST
                )
                yield tf.nest.map_structure(lambda x, at=(steps, column): x[at], rows)


def assert_as_by_hand(rows):
    seats = []
    for episode in episodes_in(rows):
        seat, clock = episode.observation["observation"].T
        steps = list(zip(clock, episode.reward, episode.discount))[:-1]
        assert (seat == seat[0]).all() and (steps, clock[-1]) == BY_HAND[seat[0]]
        assert_array_equal(episode.observation["action_mask"], list(map(mask_at, clock)))
        seats.append(int(seat[0]))
    return np.bincount(seats, minlength=3)


@pytest.mark.parametrize(("mask_in", "seats"), [("observation", 3), ("info", 7), ("info", 1)])
def test_turns_match_a_hand_calculation(mask_in, seats):
    rows, _ = played(functools.partial(Scripted, SCRIPT, mask_in), seats, 90)
    counts = assert_as_by_hand(rows)
    assert counts.min() >= 9 * seats and np.ptp(counts) <= 3  # It learns from all alike.


def test_a_stock_driver_gets_the_same_turns():
    environment, seen = load_game(functools.partial(Scripted, SCRIPT), batch_size=2, seed=0), []
    specs = environment.time_step_spec(), environment.action_spec()
    policy = MaskedRandomPolicy(
        *specs, observation_and_action_constraint_splitter=environments.split_mask
    )
    driver = PyDriver(
        environment, PyTFEagerPolicy(policy, True, False), [seen.append], max_steps=40
    )
    driver.run(environment.reset())
    assert assert_as_by_hand(tf.nest.map_structure(lambda *x: np.stack(x), *seen)).min() > 3


def test_simultaneous_moves_are_paid_for_the_others_move_and_players_come_and_go():
    rows, _ = played(Together, 3, 60)
    by_seat, firsts = {0: [], 1: [], 2: []}, []
    for episode in episodes_in(rows):
        seat, clock = episode.observation["observation"].T
        by_seat[seat[0]].append(episode)
        shape = clock.tolist(), episode.discount[:-1].tolist()
        assert shape == [([0, 1], [0]), ([0, 1, 2], [1, 1]), ([2, 3], [0])][int(seat[0])]
        if seat[0]:  # Alone in its last round, it is paid its own action.
            assert episode.reward[-2] == 10 * clock[-1] + episode.action[-2]
    for own, other in ((0, 1), (1, 0)):
        firsts.append([sum(x.reward[0] - 10 == 1 for x in by_seat[own])])
        firsts[-1].append(sum(x.action[0] == 1 for x in by_seat[other]))
    assert_allclose(*np.transpose(firsts), atol=2)  # But for the games that are unfinished.
    assert min(map(len, by_seat.values())) > 20


def test_rows_do_not_wait_for_a_player_who_has_left():
    rows, loop = played(functools.partial(Together, 200), 3, 450, chunk=15)
    assert loop._streams.lengths.max() < 40
    lengths = [len(episode.reward) - 1 for episode in episodes_in(rows)]
    assert set(lengths) == {1, 200} and lengths.count(200) == 2
    assert loop.schedule.clock.counts["episodes"] == len(lengths)


def test_openspiel_turns_match_its_own_returns_and_information_states():
    rows, _ = played("kuhn_poker", 2, 300)
    game, expected = pyspiel.load_game("kuhn_poker"), set()

    def walk(state, lines):
        for seat in range(2) if state.is_terminal() else ():
            expected.add((*lines[seat], state.returns()[seat]))
        for action in state.legal_actions():
            longer = list(lines)
            if (seat := state.current_player()) >= 0:
                longer[seat] += (*state.information_state_tensor(), action)
            walk(state.child(action), longer)

    walk(game.new_initial_state(), [(), ()])
    found = {
        (*np.column_stack([x.observation["observation"], x.action])[:-1].flat, x.reward[-2])
        for x in episodes_in(rows)
    }
    assert found <= expected and len(found) > 0.8 * len(expected)


def test_a_team_plays_beside_a_player_with_other_spaces():
    rows, _ = played(Heist, 4, 100, teams=[["thief_0", "thief_1"]])
    steps = rows.step_type == FIRST
    is_alike = (rows.action[:, ::2] == rows.action[:, 1::2]).all(-1)[steps[:, 0]]
    assert_array_equal(rows.reward[:, ::2][steps[:, 0]], 2 * is_alike - 1)
    assert 0.1 < is_alike.mean() < 0.5


def test_opponents_get_their_shares_of_the_games_in_batches():
    sizes = []

    def counted(observation, mask):
        sizes.append((len(mask), np.count_nonzero(observation[:, 1] == 2)))
        return mask.argmax(1)

    self_play = SelfPlay(pool=0.2, fixed=[(counted, 0.3)])
    rows, loop = played(functools.partial(Scripted, SCRIPT), 20, 180, self_play)
    assert [loop._kinds.count(kind) for kind in ("present", "pool", 0)] == [5, 2, 3]
    assert assert_as_by_hand(rows).min() > 390 and max(sizes)[0] > 1
    assert_allclose(np.sum(sizes, 0)[1], 3 * 60 * 2 / 3, atol=4)  # It is b in two games of three.


def try_out(opponent):
    environment = load_game(Together)
    policy = MaskedRandomPolicy(environment.time_step_spec(), environment.action_spec())
    Strength(policy, 9, [opponent]).try_out(environment)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda: played(functools.partial(Forgetful, SCRIPT), 3, 5),
            "paid 96 by `rewards`, but 98",
        ),
        (lambda: load_game(Heist), "spaces of guard and thief_0 differ"),
        (lambda: load_game(Heist, teams=[["thief0"]]), "Did you mean 'thief_0'"),
        (lambda: load_game(Heist, teams=["thief_0"]), "teams must be a list"),
        (lambda: load_game("khun_poker"), "Did you mean 'kuhn_poker'"),
        (lambda: load_game("kuhn_poker(decks=2)"), "Unknown parameter 'decks'"),
        (lambda: load_game("tests.toy_games:Hiest"), "Did you mean 'Heist'"),
        (lambda: load_game("kuhn_poker", others="mcts").reset(), "nothing is hidden"),
        (lambda: try_out("nowhere"), "a finished run or an export"),
        (lambda: environments.load(Heist), "add self_play.gin"),
        (lambda: environments.load("tests.toy_games:Heist"), "add self_play.gin"),
        (lambda: SelfPlay(0.6, [("random", 0.6)]), "more than 1"),
        (lambda: played(Together, 1, 5, SelfPlay()), "raise load_environment.batch_size"),
        (lambda: played(Together, 1, 5, SelfPlay(0.0, [(lambda x, m: [0], 1)])), "illegal move"),
        (lambda: played(Together, 1, 5, SelfPlay(0.0, [(lambda x, m: 1, 1)])), "as many actions"),
    ],
)
def test_what_would_be_wrong_is_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    with pytest.raises(InputError, match="games extra"):
        load_game("kuhn_poker")

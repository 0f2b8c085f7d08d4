"""Tells by random play whether a game has chance, hides anything, or pays everyone alike."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tfa_ext.games import moves
from tfa_ext.games.table import Player, Table

_GAMES, _MOST_MOVES, _MOST_SEEDS, _MATCHES, _DETOURS = 20, 500, 500, 3, 5


def has_common_reward(table: Table) -> bool:
    """Whether all players' returns are equal in every game, and someone is ever paid."""
    random, is_paid = np.random.default_rng(0), False
    for seed in range(_GAMES):
        _played(table, seed, random)
        if table.turn:  # It may never end under random play.
            break
        if len(set(table.totals)) > 1:
            return False
        is_paid |= any(table.totals)
    return is_paid and len(table.totals) > 1


def is_open(table: Table) -> bool:
    """Whether what a player sees, and the moves to come, settle the rest of a game.

    Games that look alike to a player are played on with the same moves. They are those of other
    seeds, and those in which the player before made another move. It is False if any two then
    differ, or if no other seed gives a start that looks alike.
    """
    random = np.random.default_rng(0)
    for seed in range(_GAMES):
        course, played = _played(table, seed, random), list(table.moves)
        if not _chance_is_seen(table, course, played, random):
            return False
        for at in random.permutation(len(played))[:_DETOURS]:
            _replayed(table, seed, played[:at])
            detour = [*played[:at], moves.random_move(table.action_space, table.turn, random)]
            if _parts_after(course, _replayed(table, seed, detour + played[at + 1 :]), at + 1):
                return False
    return True


def _chance_is_seen(table: Table, course: list[Any], played: list[Any], random: Any) -> bool:
    firsts = {turn[0]: at for at, turn in reversed(list(enumerate(course[:-1])))}.values()
    matches = 0
    for seed in random.integers(_GAMES, 2**31, _MOST_SEEDS).tolist():
        other = _replayed(table, seed, played)
        if any(_parts_after(course, other, at) for at in firsts):
            return False
        if (matches := matches + _same(course[0][:3], other[0][:3])) == _MATCHES:
            break
    return matches > 0


def _parts_after(one: list[Any], other: list[Any], at: int) -> bool:
    """Whether two courses show the same turn there, and then differ in turns or in rewards."""
    if at >= min(len(one) - 1, len(other)) or not _same(one[at][:3], other[at][:3]):
        return False
    rest = [[turn[:3] for turn in course[at:]] for course in (one, other)]
    gains = [np.subtract(course[-1][3], course[at][3]) for course in (one, other)]
    return not (_same(*rest) and np.allclose(*gains))


def _same(one: Any, other: Any) -> bool:
    return bool(data_equivalence(one, other, exact=True))


def _played(table: Table, seed: int, random: Any) -> list[Any]:
    table.begin(seed, [Player()] * len(table.game.players))
    course = [_view(table)]
    while table.turn and len(table.moves) < _MOST_MOVES:
        table.play(moves.random_move(table.action_space, table.turn, random))
        course.append(_view(table))
    return course


def _replayed(table: Table, seed: int, played: Sequence[Any]) -> list[Any]:
    """It stops at a move that cannot be played."""
    table.begin(seed, table.seated)
    course = [_view(table)]
    for action in played:
        if not (table.turn and moves.is_legal(table.action_space, table.turn, action)):
            break
        table.play(action)
        course.append(_view(table))
    return course


def _view(table: Table) -> list[Any]:
    """The seat, observation and mask of the present turn, and everyone's return so far."""
    return [*copy.deepcopy(table.turn[:3] if table.turn else (None,) * 3), list(table.totals)]

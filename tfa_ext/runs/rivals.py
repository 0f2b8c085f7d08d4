"""What a policy is measured against: a user's rule, or another run."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import shapes_and_types
from tfa_ext._files import filesystem
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation import players
from tfa_ext.evaluation.comparison import Comparison
from tfa_ext.evaluation.scoring import Scoring
from tfa_ext.runs import spaces
from tfa_ext.runs.loading import load_run


class Rival(NamedTuple):
    name: str
    player: players.Player


def rival_of(given: Any, agent: ModularAgent, scoring: Scoring) -> Rival:
    if callable(given) or (isinstance(given, str) and not Path(given).is_dir()):
        name = given if isinstance(given, str) else getattr(given, "__name__", "the rule")
        with scoring.environment("rule") as environment:
            return Rival(name, players.RulePlayer(given, agent, environment))
    require(isinstance(given, str | os.PathLike), f"A rival is a rule or a run, not {given!r:.60}.")
    other = load_run(given).agent
    theirs, ours = (
        (shapes_and_types(x.time_step_spec.observation), spaces.of_actions(x))
        for x in (other, agent)
    )
    require(theirs == ours, f"'{given}' was trained with other observations or actions.")
    player = players.PolicyPlayer(other.policy, other.reward_names == agent.reward_names)
    return Rival(filesystem.printable(Path(given)), player)


def compare(
    agent: ModularAgent, scoring: Scoring, rival: Rival, episodes: int, seed: int
) -> Comparison:
    require(episodes >= 2, "A comparison needs at least 2 episodes.")
    require(
        scoring.has_plain_episodes,
        "A comparison needs an environment with one player, and one goal. For a run from logs, "
        "give --env; in a game, use --opponent.",
    )
    play = functools.partial(
        players.play, agent, scoring, purpose=f"comparison {seed}", episodes=episodes
    )
    theirs = play(rival.player).returns  # First, so that a mistake in a rule shows at once.
    return Comparison(play(players.PolicyPlayer(agent.policy)).returns, theirs, agent, rival.name)

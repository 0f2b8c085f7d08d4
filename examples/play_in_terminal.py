"""Play a turn-based PettingZoo game against an export. It needs no tfa_ext.

python -m examples.play_in_terminal runs/take_away/policy examples.own_games:TakeAway --seat 1
"""

import argparse
import pkgutil

import numpy as np
import tensorflow as tf


def shown(game, observation):
    """The game's own text, or else the observation: a board's planes become X and O."""
    if game.render_mode == "ansi":
        return game.render()
    if np.ndim(observation) == 3 and observation.shape[2] == 2:
        marks = np.where(observation[..., 0], "X", np.where(observation[..., 1], "O", "."))
        return "\n".join(map(" ".join, marks))
    return observation


def ask(allowed):
    while (answer := input(f"Your move, of {', '.join(allowed)}: ").strip()) not in allowed:
        print("That move is not allowed.")
    return int(answer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="a run's policy/ or best/")
    parser.add_argument("game", help="module:function")
    parser.add_argument("--seat", type=int, default=0, help="yours, counted from 0")
    parser.add_argument("--seed", type=int)
    flags = parser.parse_args()
    policy, make = tf.saved_model.load(flags.export), pkgutil.resolve_name(flags.game)
    game = make(render_mode="ansi" if "ansi" in make().metadata["render_modes"] else None)
    game.reset(seed=flags.seed)
    person, total = game.possible_agents[flags.seat], 0
    for agent in game.agent_iter():
        seen, reward, terminated, truncated, info = game.last()
        if not isinstance(seen, dict):
            seen = {"observation": seen, "action_mask": info["action_mask"]}
        observation, mask = np.asarray(seen["observation"]), seen["action_mask"] != 0
        if agent == person:
            total += reward
            print(shown(game, observation))
        if terminated or truncated:
            move = None
        elif agent == person:
            move = ask([str(move) for move in np.flatnonzero(mask)])
        else:
            move = int(policy.act(observation=observation[np.newaxis], mask=mask[np.newaxis])[0])
            print(f"{agent} plays {move}.")
        game.step(move)
    print(f"Your return is {total}.")


if __name__ == "__main__":
    main()

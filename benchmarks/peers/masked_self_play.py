"""MaskablePPO on tic-tac-toe, with the sizes of self_play_tictactoe.gin. It counts every move.

It has no self-play. With `opponent`, the model replies from inside the task, as its users do it.
With `alone`, the learner makes all the moves of one episode. That teaches it nothing, as the two
sides' rewards are mixed, but shows its speed if an opponent cost nothing.
"""

import sys

import gymnasium
import numpy as np
import torch
from pettingzoo.classic import tictactoe_v3
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.peers.baselines3 import Ticking
from benchmarks.peers.timing import Clock


class Seat(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (3, 3, 2), np.int8)
    action_space = gymnasium.spaces.Discrete(9)
    opponent, moves = None, 0

    def __init__(self):
        self._game = tictactoe_v3.raw_env()

    def action_masks(self):
        return self._seen["action_mask"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._game.reset()
        self._seen = self._game.last()[0]
        if Seat.opponent and self.np_random.random() < 0.5:
            self._reply()
        return self._seen["observation"], {}

    def step(self, action):
        mover = self._game.agent_selection
        is_over = self._play(action) or (Seat.opponent is not None and self._reply())
        return self._seen["observation"], self._game.rewards[mover], is_over, False, {}

    def _reply(self):
        masks = self.action_masks()
        return self._play(Seat.opponent.predict(self._seen["observation"], action_masks=masks)[0])

    def _play(self, action):
        Seat.moves += 1
        self._game.step(int(action))
        self._seen, _, is_over, *_ = self._game.last()
        return is_over


class TickingMoves(Ticking):
    def _on_rollout_start(self):
        self.clock.tick(Seat.moves)

    def _on_step(self):
        return Seat.moves < self.locals["self"]._total_timesteps


def main(way, steps, seed):
    torch.set_num_threads(1)
    networks = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
    settings = {"n_steps": 64, "batch_size": 512, "n_epochs": 4, "ent_coef": 0.2}
    tasks = DummyVecEnv([Seat] * 32)
    model = MaskablePPO("MlpPolicy", tasks, 3e-3, seed=seed, policy_kwargs=networks, **settings)
    Seat.opponent, clock = model if way == "opponent" else None, Clock(steps)
    model.learn(steps, TickingMoves(clock))
    clock.report(np.nan)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[3:]))

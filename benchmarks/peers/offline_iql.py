"""d3rlpy's IQL with the networks and batch of iql.gin, and otherwise its own defaults."""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch


def main(path, name, updates, seed, width, episodes):
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    logs = np.load(path)
    arrays = (logs[key].astype("float32") for key in ("observations", "actions", "rewards"))
    dataset = d3rlpy.dataset.MDPDataset(*arrays, logs["terminals"], logs["timeouts"])
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    agent = d3rlpy.algos.IQLConfig(
        batch_size=256,
        actor_encoder_factory=encoder,
        critic_encoder_factory=encoder,
        value_encoder_factory=encoder,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create("cpu:0")
    chunk, silent = updates // 100, d3rlpy.logging.NoopAdapterFactory()
    epochs = agent.fitter(dataset, updates, chunk, logger_adapter=silent, show_progress=False)
    rate = chunk / np.median(np.diff([time.perf_counter() for _ in epochs]))
    task, total = gymnasium.make(name), 0.0
    for episode in range(episodes):
        (observation, _), is_over = task.reset(seed=seed * 1000 + episode), False
        while not is_over:
            action = agent.predict(observation[np.newaxis])[0]
            observation, reward, terminated, truncated, _ = task.step(action)
            total, is_over = total + float(reward), terminated or truncated
    print(json.dumps({"return": total / episodes, "rate": rate}))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))

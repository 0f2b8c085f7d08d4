"""Each binary, with settings under which it learns a small task in a minute or so."""

import collections

from benchmarks.stock_binaries import tasks
from benchmarks.stock_binaries.agents import bandit, ddpg, dqn, ppo, reinforce, sac

Binary = collections.namedtuple("Binary", "module agent swap length short full options")
DQN, PPO = "dqn_agent.DqnAgent", "ppo_clip_agent.PPOClipAgent"
SAC, DDPG = "sac_agent.SacAgent", "ddpg_agent.DdpgAgent"
CARTPOLE, PENDULUM = {"env_name": "CartPole-v0"}, {"env_name": "Pendulum-v1"}
ROLLOUTS = {
    **CARTPOLE,
    "actor_fc_layers": (64, 64),
    "value_fc_layers": (64, 64),
    "num_parallel_environments": 1,
    "collect_episodes_per_iteration": 4,
    "num_epochs": 10,
}
CRITICS = {
    **PENDULUM,
    "actor_fc_layers": (64, 64),
    "critic_obs_fc_layers": None,
    "critic_joint_fc_layers": (64, 64),
    "batch_size": 64,
    "actor_learning_rate": 1e-3,
    "critic_learning_rate": 2e-3,
    "gamma": 0.98,
    "reward_scale_factor": 0.1,
}
FLAT = {**CRITICS, "initial_collect_steps": 1000}
SOFT = {"alpha_learning_rate": 3e-3, "target_update_tau": 0.02, "target_update_period": 1}
RECURRENT = {
    **CRITICS,
    "observations_allowlist": None,
    "initial_collect_episodes": 5,
    "train_sequence_length": 4,
    "batch_size": 32,
    "actor_fc_layers": (32,),
    "critic_joint_fc_layers": (64,),
    **{f"{x}_lstm_size": (32,) for x in ("actor", "critic")},
    **{f"{x}_output_fc_layers": (64,) for x in ("actor", "critic")},
}
MEMORY = {**CARTPOLE, "train_sequence_length": 4}
V2, STEPS = "agents.{}.examples.v2.train_eval{}".format, "num_iterations"
# `length` is the argument that says how long it runs. `short` only runs, and `full` learns.
BINARIES = {
    "dqn": Binary(V2("dqn", ""), DQN, dqn, STEPS, 20, 6000, CARTPOLE),
    "dqn_rnn": Binary(V2("dqn", ""), DQN, dqn, STEPS, 20, 6000, MEMORY),
    "ppo": Binary(
        V2("ppo", "_clip_agent"), PPO, ppo, "num_environment_steps", 300, 40_000, ROLLOUTS
    ),
    "ppo_rnn": Binary(
        *(V2("ppo", "_clip_agent"), PPO, ppo, "num_environment_steps", 300, 15_000),
        {**ROLLOUTS, "use_rnns": True, "num_epochs": 4, "learning_rate": 3e-3},
    ),
    "reinforce": Binary(
        *(V2("reinforce", ""), "reinforce_agent.ReinforceAgent", reinforce, STEPS, 5, 200),
        {**CARTPOLE, "learning_rate": 3e-3, "gamma": 0.99},
    ),
    "ddpg": Binary(V2("ddpg", ""), DDPG, ddpg, STEPS, 20, 8000, FLAT),
    "ddpg_rnn": Binary(V2("ddpg", "_rnn"), DDPG, ddpg, STEPS, 1, 40, RECURRENT),
    "sac": Binary(V2("sac", ""), SAC, sac, STEPS, 20, 6000, FLAT | SOFT),
    "sac_rnn": Binary(V2("sac", "_rnn"), SAC, sac, STEPS, 1, 30, RECURRENT | SOFT),
    "actor_dqn": Binary("examples.dqn.dqn_train_eval", DQN, dqn, STEPS, 20, 6000, CARTPOLE),
    "actor_dqn_rnn": Binary("examples.dqn.dqn_train_eval_rnn", DQN, dqn, STEPS, 20, 6000, MEMORY),
    "actor_atari": Binary(
        *("examples.dqn.mnih15.dqn_train_eval_atari", DQN, dqn, STEPS, 20, 20),
        {"env_name": tasks.PIXELS, "initial_collect_steps": 100},  # It is only run, not to learn.
    ),
    "actor_ppo": Binary(
        *("examples.ppo.schulman17.train_eval_lib", PPO, ppo, STEPS, 2, 15),
        # Its narrow actor, under the stock agent too, gets nowhere on Pendulum in 30,000 steps.
        {"env_name": tasks.FLOATS, "collect_sequence_length": 1024, "learning_rate": 2e-3},
    ),
    "actor_sac": Binary(
        *("examples.sac.haarnoja18.sac_train_eval", SAC, sac, STEPS, 20, 6000), FLAT | SOFT
    ),
    "bandit_dqn": Binary("bandits.agents.examples.v2.train_eval_dqn", DQN, dqn, "", 5, 400, {}),
    "bandit": Binary("bandits.agents.examples.v2.train_eval_dqn", DQN, bandit, "", 5, 100, {}),
}

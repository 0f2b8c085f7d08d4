"""Runs TF-Agents' own binaries, as installed, with the agent or the driver swapped for ours.

    python -m benchmarks.stock_binaries FOLDER ppo dqn_rnn --swap driver --check

It prints a line of JSON for each. The functions at the top are the statements to change.
"""

import argparse
import collections
import contextlib
import functools
import importlib
import inspect
import json
import math
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import tfa_ext._libraries  # noqa: F401

import gin
import gym
import numpy as np
import tensorflow as tf
from absl import flags
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.metrics import tf_metrics
from tf_agents.policies import greedy_policy, policy_saver, py_tf_eager_policy
from tf_agents.system import system_multiprocessing
from tf_agents.utils import common

from tfa_ext import drivers, presets
from tfa_ext.networks import Preprocessing


def dqn(specs, given, steps):
    return presets.dqn(
        *specs,
        network=given.q_network,
        optimizer=given.optimizer,
        epsilon=given.epsilon_greedy,
        horizon=getattr(given, "n_step_update", 1),
        target_rate=given.target_update_tau,
        target_period=given.target_update_period,
        discount=getattr(given, "gamma", 1.0),
        huber=None,
        double=False,
        trained_steps=steps,
        train_step_counter=getattr(given, "train_step_counter", None),
    )


def ppo(specs, given, steps):
    in_train = getattr(given, "update_normalizers_in_train", True)
    return presets.ppo(
        *specs[:2],
        network=given.actor_net,
        baseline=given.value_net,
        optimizer=specs[2] if specs[2:] else given.optimizer,
        epochs=given.num_epochs,
        minibatches=1,
        clip=given.importance_ratio_clipping,
        max_gradient_norm=getattr(given, "gradient_clipping", None),
        value_weight=1.0,
        scale_rewards=getattr(given, "normalize_rewards", True),
        preprocessing=Preprocessing(normalize=getattr(given, "normalize_observations", True)),
        compute_value_and_advantage_in_train=in_train,
        update_normalizers_in_train=in_train,
        train_step_counter=given.train_step_counter,
    )


def reinforce(specs, given, steps):
    return presets.vpg(
        *specs,
        network=given.actor_network,
        baseline=given.value_network or False,
        optimizer=given.optimizer,
        discount=given.gamma,
        preprocessing=Preprocessing(),
        train_step_counter=given.train_step_counter,
    )


def actor_critic(given, steps):
    return {
        "network": given.actor_network,
        "critic": given.critic_network,
        "optimizer": given.actor_optimizer,
        "critic_optimizer": given.critic_optimizer,
        "target_rate": given.target_update_tau,
        "target_period": given.target_update_period,
        "discount": given.gamma,
        "preprocessing": Preprocessing(reward=lambda reward: given.reward_scale_factor * reward),
        "trained_steps": steps,
        "train_step_counter": given.train_step_counter,
    }


def ddpg(specs, given, steps):
    # The deviation that Ornstein-Uhlenbeck noise settles at, in units of half the action's range.
    noise = given.ou_stddev / math.sqrt(1 - (1 - given.ou_damping) ** 2) / radius_of(specs[1])
    return presets.ddpg(*specs, action_noise=noise, huber=1.0, **actor_critic(given, steps))


def sac(specs, given, steps):
    return presets.sac(
        *specs,
        temperature_optimizer=given.alpha_optimizer,
        target_entropy=-(0.5 + math.log(radius_of(specs[1]))) * specs[1].shape.num_elements(),
        **actor_critic(given, steps),
    )


def radius_of(spec):
    return float(np.mean(spec.maximum - spec.minimum)) / 2


def bandit(specs, given, steps):
    return presets.thompson_bandit(*specs, optimizer=given.optimizer)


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
    "actor_ppo": Binary(
        *("examples.ppo.schulman17.train_eval_lib", PPO, ppo, STEPS, 2, 30),
        {**PENDULUM, "collect_sequence_length": 1024, "learning_rate": 2e-3},
    ),
    "actor_sac": Binary(
        *("examples.sac.haarnoja18.sac_train_eval", SAC, sac, STEPS, 20, 6000), FLAT | SOFT
    ),
    "bandit_dqn": Binary("bandits.agents.examples.v2.train_eval_dqn", DQN, dqn, "", 5, 100, {}),
    "bandit": Binary("bandits.agents.examples.v2.train_eval_dqn", DQN, bandit, "", 5, 100, {}),
}


class Changed:
    """A module as a binary sees it, with some of its names standing for something else."""

    def __init__(self, module, **changes):
        vars(self).update(vars(module), **changes)


class Restored(Exception):
    """Ends a second run where it would begin to train."""


class Run:
    """One call of a binary. `swap` is "nothing", "agent", or "driver" for both."""

    checkpoint_interval = 10**6

    def __init__(self, name, folder, swap, length, seed, stops=False):
        self.binary, self.folder, self.swap, self.stops = BINARIES[name], folder, swap, stops
        self.train_seconds, self.drivers = [], []
        module = fresh_module(self.binary.module)
        self.replace_parts(module)
        seed_everything(seed)
        start = time.perf_counter()
        with contextlib.suppress(Restored), tf.summary.create_noop_writer().as_default():
            self.call(module, length)
        self.seconds = time.perf_counter() - start

    def replace_parts(self, module):
        def change(path, make):
            owner, name = path.split(".")
            if stock := getattr(module, owner, None):
                setattr(module, owner, Changed(stock, **{name: make(getattr(stock, name))}))

        change(self.binary.agent, lambda stock: functools.partial(self.make_agent, stock))
        change("common.function", lambda stock: functools.partial(self.function, stock))
        for path in ("learner.Learner", "ppo_learner.PPOLearner"):
            change(path, lambda stock: functools.partial(self.learner, stock))
        change("trainer.train", lambda stock: functools.partial(self.bandit_trainer, stock))
        change("suite_dm_control.load", lambda _: lambda name, *_, **__: suite_gym.load(name))
        if self.swap == "driver":
            for path, ours in (
                ("dynamic_step_driver.DynamicStepDriver", drivers.StepDriver),
                ("dynamic_episode_driver.DynamicEpisodeDriver", drivers.EpisodeDriver),
            ):
                change(path, lambda _, ours=ours: functools.partial(self.driver, ours))
            fast = drivers.FastPyPolicy
            change("py_tf_eager_policy.PyTFEagerPolicy", lambda _: lambda x, **__: fast(x))

    def call(self, module, length):
        if not self.binary.length:
            module.TRAINING_LOOPS, module.FLAGS = length, SimpleNamespace(root_dir=str(self.folder))
            return module.main([])
        accepted = inspect.signature(module.train_eval).parameters
        updates = length * (160 if "collect_sequence_length" in accepted else 1)
        updates *= 200 if "task_name" in accepted else 1
        # It evaluates at the start, and saves at the end.
        intervals = ("train_checkpoint", "policy_checkpoint", "policy_save")
        usual = {f"{name}_interval": updates for name in intervals}
        if "num_environment_steps" in accepted:
            usual |= {"train_checkpoint_interval": self.checkpoint_interval, "log_interval": 1}
        usual |= {"eval_interval": 10**6, "num_eval_episodes": 2, "eval_episodes": 2}
        usual |= {"strategy": tf.distribute.get_strategy()}
        for name in ("Learner", "PPOLearner"):
            with contextlib.suppress(ValueError):  # Only a binary that uses it has imported it.
                gin.bind_parameter(f"{name}.checkpoint_interval", updates)
        options = {name: value for name, value in usual.items() if name in accepted}
        options |= {**self.binary.options, self.binary.length: length}
        return module.train_eval(str(self.folder), **options)

    def make_agent(self, stock, *specs, **given):
        steps = self.binary.options.get("train_sequence_length", 1)
        if self.swap == "nothing":
            self.agent = stock(*specs, **given)
        else:
            self.agent = self.binary.swap(specs, SimpleNamespace(**given), steps)
        return self.agent

    def function(self, stock, function, **options):
        wrapped = stock(function, **options)
        return self.timed(wrapped) if function.__name__ == "train_step" else wrapped

    def learner(self, stock, *arguments, **options):
        learner = stock(*arguments, **options)
        learner.run = self.timed(learner.run)
        return learner

    def bandit_trainer(self, stock, **options):
        self.environment, self.regret = options["environment"], options["additional_metrics"][0]
        return stock(**options, resume_training_loops=True)

    def driver(self, kind, *arguments, **options):
        self.drivers.append(kind(*arguments, **options))
        return self.drivers[-1]

    def timed(self, train):
        def call(*arguments, **options):
            if self.stops:
                raise Restored
            start = time.perf_counter()
            result = train(*arguments, **options)
            self.train_seconds.append(time.perf_counter() - start)
            return result

        return call

    def final_return(self):
        """Of the greedy policy, over 20 episodes; for a bandit, minus its mean regret."""
        if not self.binary.length:
            return -self.final_regret()
        task = suite_gym.load(self.binary.options["env_name"])
        self.environment = tf_py_environment.TFPyEnvironment(task)
        mean = tf_metrics.AverageReturnMetric(buffer_size=20)
        policy = self.agent.policy
        if self.binary.agent == SAC and self.swap == "nothing":
            policy = greedy_policy.GreedyPolicy(policy)
        driver = drivers.EpisodeDriver(self.environment, policy, [mean], num_episodes=20)
        tf.function(driver.run, autograph=False)()
        return float(mean.result())

    def final_regret(self):
        regrets = []
        observers = [self.regret, lambda _: regrets.append(float(self.regret.result()))]
        drivers.StepDriver(self.environment, self.agent.policy, observers, num_steps=400).run()
        return float(np.mean(regrets))


class CheckedRun(Run):
    checkpoint_interval = 1  # PPO's binary saves only at a multiple of it, and not at its end.


def fresh_module(name):
    """The binaries define the same flags and share a global step, so each starts from none."""
    tf.compat.v1.reset_default_graph()
    gin.clear_config()
    gin.enter_interactive_mode()
    name = f"tf_agents.{name}"
    sys.modules.pop(name, None)
    for owner, defined in list(flags.FLAGS.flags_by_module_dict().items()):
        for flag in list(defined) if ".examples." in owner else ():
            delattr(flags.FLAGS, flag.name)
    return importlib.import_module(name)


def seed_everything(seed):
    """The binaries leave their Gym environments unseeded."""
    tf.keras.utils.set_random_seed(seed)
    seeds, seeding = iter(range(1000 * seed, 1000 * seed + 1000)), gym.utils.seeding
    usual = getattr(seeding.np_random, "usual", seeding.np_random)
    seeding.np_random = lambda seed=None: usual(next(seeds) if seed is None else seed)
    seeding.np_random.usual = usual


def values_of(agent):
    return np.concatenate([np.ravel(x) for x in agent.named_variables().values()])


def restores(name, run, length, seed):
    """Whether a second run starts from all that the first one learned."""
    has_own = not name.startswith(("ddpg", "reinforce"))  # These binaries keep no checkpoint.
    if not has_own:
        common.Checkpointer(run.folder / "agent", agent=run.agent).save(1)
    again = CheckedRun(name, run.folder, "agent", length, seed + 1, stops=True).agent
    if not has_own:
        common.Checkpointer(run.folder / "agent", agent=again).initialize_or_restore()
    return bool(np.array_equal(values_of(again), values_of(run.agent)))


def saved_policy_agrees(run):
    """Whether a policy that was saved and loaded, as an evaluation job would, acts as the agent's.

    That is the trigger's policy with its last checkpoint, if the binary has the trigger.
    """
    folder, policy = run.folder / "policies/greedy_policy", run.agent.policy
    checkpoints = sorted(run.folder.glob("policies/checkpoints/*"))
    if not checkpoints:
        folder = run.folder / "final"
        saver = policy_saver.PolicySaver(policy, train_step=run.agent.train_step_counter)
        saver.save(str(folder))
        for earlier in sorted(run.folder.glob("**/policy_*/saved_model.pb"))[:1]:
            tf.saved_model.load(str(earlier.parent))
    loaded = py_tf_eager_policy.SavedModelPyTFEagerPolicy(
        str(folder), load_specs_from_pbtxt=True, batch_time_steps=False
    )
    if checkpoints:
        loaded.update_from_checkpoint(str(checkpoints[-1]))
    step = run.environment.reset()
    state, random = policy.get_initial_state(len(step.reward)), np.random.default_rng(0)
    shape = step.observation.shape
    steps = [step._replace(observation=np.float32(random.normal(size=shape))) for _ in range(20)]
    actions = [[x.action(each, state).action for each in steps] for x in (loaded, policy)]
    return bool(np.allclose(*actions, atol=1e-4))


def main(options):
    for name in options.names:
        length = BINARIES[name].short if options.short else BINARIES[name].full
        kind = CheckedRun if options.check else Run
        run = kind(name, options.folder / name, options.swap, length, options.seed)
        result = {
            "name": name,
            "seconds": run.seconds,
            "train_seconds": sum(run.train_seconds),
            "later_train_seconds": sum(run.train_seconds[1:]),
            "updates": int(run.agent.train_step_counter),
            "uses_numpy": [driver.uses_numpy for driver in run.drivers],
            "return": run.final_return(),
        }
        if options.check:
            result["saved_policy_agrees"] = saved_policy_agrees(run)
            result["restores"] = restores(name, run, length, options.seed)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=list(BINARIES))
    parser.add_argument("--swap", choices=["nothing", "agent", "driver"], default="agent")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="Too short to learn.")
    parser.add_argument("--check", action="store_true", help="Also restore, and load the policy.")
    os.environ.setdefault("MUJOCO_GL", "disable")  # Two binaries import dm_control.
    tf.get_logger().setLevel("ERROR")
    system_multiprocessing.enable_interactive_mode()
    main(parser.parse_args())

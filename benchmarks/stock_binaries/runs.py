"""Calls a binary with some of the names that it imports replaced, and times it."""

import contextlib
import functools
import importlib
import inspect
import sys
import time
from types import SimpleNamespace

import gin
import gym
import numpy as np
import tensorflow as tf
from absl import flags
from tf_agents.environments import suite_gym

from benchmarks.stock_binaries.settings import BINARIES
from tfa_ext import drivers


def clocks():
    """Wall and CPU seconds."""
    return np.array([time.perf_counter(), time.process_time()])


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
        start = clocks()
        with contextlib.suppress(Restored), tf.summary.create_noop_writer().as_default():
            self.call(module, length)
        self.seconds = clocks() - start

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
        for path in ("suite_dm_control.load", "suite_atari.load"):
            change(path, lambda _: lambda name, *_, **__: suite_gym.load(name))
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
            start = clocks()
            result = train(*arguments, **options)
            self.train_seconds.append(clocks() - start)
            return result

        return call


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

"""What a finished run has learned, and whether its checkpoint and its saved policy hold that."""

import shutil

import numpy as np
import tensorflow as tf
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.metrics import tf_metrics
from tf_agents.policies import greedy_policy, policy_saver, py_tf_eager_policy
from tf_agents.utils import common

from benchmarks.stock_binaries.runs import CheckedRun
from benchmarks.stock_binaries.settings import SAC
from tfa_ext import drivers


def final_return(run):
    """Of the greedy policy, over 20 episodes; for a bandit, minus its mean regret."""
    if not run.binary.length:
        return -final_regret(run)
    task = suite_gym.load(run.binary.options["env_name"])
    run.environment = tf_py_environment.TFPyEnvironment(task)
    mean = tf_metrics.AverageReturnMetric(buffer_size=20)
    policy = run.agent.policy
    if run.binary.agent == SAC and run.swap == "nothing":
        policy = greedy_policy.GreedyPolicy(policy)
    driver = drivers.EpisodeDriver(run.environment, policy, [mean], num_episodes=20)
    tf.function(driver.run, autograph=False)()
    return float(mean.result())


def final_regret(run):
    regrets = []
    observers = [run.regret, lambda _: regrets.append(float(run.regret.result()))]
    drivers.StepDriver(run.environment, run.agent.policy, observers, num_steps=400).run()
    return float(np.mean(regrets))


def values_of(agent):
    return np.concatenate([np.ravel(x) for x in agent.named_variables().values()])


def restores(name, run, length, seed):
    """Whether a second run starts from all that the first one learned."""
    has_own = not name.startswith(("ddpg", "reinforce"))  # These binaries keep no checkpoint.
    if not has_own:
        common.Checkpointer(run.folder / "agent", agent=run.agent).save(1)
    if name.startswith("ppo"):  # It would put the policy of an earlier step over the agent's.
        shutil.rmtree(run.folder / "train/policy")
    if run.binary.length:  # SAC's binary fails if it has nothing left to do.
        length += 1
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
    shape, dtype = (20, *step.observation.shape), step.observation.dtype
    seen = random.normal(size=shape) if dtype.is_floating else random.integers(256, size=shape)
    steps = [step._replace(observation=each) for each in seen.astype(dtype.as_numpy_dtype)]
    actions = [[x.action(each, state).action for each in steps] for x in (loaded, policy)]
    return bool(np.allclose(*actions, atol=1e-4))

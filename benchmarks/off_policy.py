"""Estimates from logs against known answers: dynamic programming, and a bandit's true mean."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import cached
from tfa_ext.cli import startup

STATES, ACTIONS, HORIZON, DISCOUNT = 12, 3, 20, 0.95
METHODS = ("fitted_q", "importance_sampling", "doubly_robust")


class SmallTask:
    """A random masked task. Each step ends it with a chance below 0.2, and time is up after 20."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.moves = random.dirichlet(np.full(STATES, 0.2), (STATES, ACTIONS))
        self.rewards = random.normal(size=(STATES, ACTIONS))
        self.ends = random.uniform(0, 0.2, (STATES, ACTIONS))
        self.mask = np.arange(ACTIONS) != random.integers(2 * ACTIONS, size=(STATES, 1))
        self.starts = random.dirichlet(np.ones(STATES))

    def q_of(self, chances, discount=DISCOUNT):
        """By backward induction. Without `chances`, [states, actions], it is the best policy's."""
        q = np.zeros((STATES, ACTIONS))
        for _ in range(HORIZON):
            best = np.where(self.mask, q, -np.inf).max(1)
            values = best if chances is None else (chances * q).sum(1)
            q = self.rewards + discount * (1 - self.ends) * (self.moves @ values)
        return q

    def value_of(self, chances, discount=DISCOUNT):
        return self.starts @ (chances * self.q_of(chances, discount)).sum(1)

    def softmax(self, logits):
        weights = self.mask * np.exp(logits - logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def logs(self, chances, episodes, seed):
        random, steps = np.random.default_rng(seed), []
        for _ in range(episodes):
            state = random.choice(STATES, p=self.starts)
            for time in range(HORIZON):
                action = random.choice(ACTIONS, p=chances[state])
                after = random.choice(STATES, p=self.moves[state, action])
                is_over = random.random() < self.ends[state, action]
                reward = self.rewards[state, action] + random.normal(0, 0.5)
                seen = state, self.mask[state], after, self.mask[after]
                is_cut = time == HORIZON - 1
                steps.append((*seen, action, chances[state, action], reward, is_over, is_cut))
                if is_over:
                    break
                state = after
        names = "observations action_masks next_observations next_action_masks actions "
        names += "action_probabilities rewards terminals timeouts"
        return dict(zip(names.split(), map(np.array, zip(*steps))))


def stock_policy(time_step_spec, action_spec, chances_of):
    """A plain `TFPolicy` that draws by `chances_of(observation)`."""
    import tensorflow_probability as tfp
    from tf_agents.policies import tf_policy
    from tf_agents.trajectories import policy_step

    class Policy(tf_policy.TFPolicy):
        def _distribution(self, time_step, policy_state):
            chances = chances_of(time_step.observation)
            choice = tfp.distributions.Categorical(probs=chances, dtype=action_spec.dtype)
            return policy_step.PolicyStep(choice, policy_state)

    return Policy(time_step_spec, action_spec)


def judged(logs, chances, **options):
    """`estimate_return` of a table of chances, on a `SmallTask`'s logs."""
    import tensorflow as tf
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import time_step

    from tfa_ext import data

    state = BoundedTensorSpec((), tf.int64, 0, STATES - 1)
    seen = {"observation": state, "action_mask": tf.TensorSpec([ACTIONS], tf.bool)}
    specs = time_step.time_step_spec(seen), BoundedTensorSpec((), tf.int64, 0, ACTIONS - 1)
    policy = stock_policy(*specs, lambda x: tf.gather(np.float32(chances), x["observation"]))
    return data.estimate_return(policy, data.load(logs, *specs), **{"discount": DISCOUNT} | options)


def ten_policies(root, seed):
    """From nearly the worst to nearly the best, each with quirks of its own."""
    from scipy.stats import spearmanr

    task, random = SmallTask(seed), np.random.default_rng([seed, 1])
    logs = task.logs(task.softmax(random.normal(0, 0.3, task.mask.shape)), 20_000, seed)
    policies = [
        task.softmax(greed * task.q_of(None) + random.normal(0, 0.5, task.mask.shape))
        for greed in np.linspace(-2, 2, 10)
    ]
    truth = np.array([task.value_of(chances) for chances in policies])
    found = [
        cached(root / f"policy_{seed}_{i}.json", lambda x=chances: judged(logs, x)._asdict())
        for i, chances in enumerate(policies)
    ]
    print(f"Task {seed}: returns from {truth.min():.2f} to {truth.max():.2f}.")
    for method in METHODS:
        values = np.array([(each[method] or [np.nan])[0] for each in found])
        errors, rank = np.abs(values - truth) / np.ptp(truth), spearmanr(values, truth)[0]
        print(f"| {method} | {errors.mean():.1%} | {errors.max():.1%} | {rank:.3f} |")


def bandit_repeat(seed, steps=2000):
    """Logs of a softmax policy as a table, a greedy policy's estimates, and its true mean."""
    import tensorflow as tf

    from benchmarks.tasks import ContextualBandit
    from tfa_ext import data

    means, random = ContextualBandit.WEIGHTS.T, np.random.default_rng(seed)
    logger, target = (means + np.random.default_rng(i).normal(0, 0.3, means.shape) for i in (1, 2))
    contexts = random.normal(size=(steps, 8))
    chances = tf.nn.softmax(0.5 * contexts @ logger).numpy()
    actions = (chances.cumsum(1) < random.random((steps, 1))).sum(1)
    taken = np.arange(steps), actions
    rewards = (contexts @ means)[taken] + random.normal(size=steps)
    header = ",".join([*(f"observation_{i}" for i in range(8)), "action", "reward", "probability"])
    with tempfile.TemporaryDirectory() as folder:
        table = np.column_stack([contexts, actions, rewards, chances[taken]])
        np.savetxt(path := Path(folder, "log.csv"), table, "%.9g", ",", header=header, comments="")
        logs = data.load(path)
    policy = stock_policy(
        *(logs.time_step_spec, logs.action_spec),
        lambda x: tf.one_hot(tf.argmax(x @ np.float32(target), 1), 8),
    )
    many = np.random.default_rng(10**6).normal(size=(10**6, 8))
    truth = np.take_along_axis(many @ means, (many @ target).argmax(1)[:, np.newaxis], 1).mean()
    return {"truth": truth, **data.estimate_return(policy, logs, seed=seed)._asdict()}


def bandit_coverage(root, seeds):
    repeats = [cached(root / f"bandit_{x}.json", lambda x=x: bandit_repeat(x)) for x in seeds]
    truth = repeats[0]["truth"]
    print(f"A bandit's policy that earns {truth:.3f}, in {len(repeats)} repeats.")
    for method in METHODS:
        values, low, high = np.array([each[method] for each in repeats]).T
        covered = np.count_nonzero((low <= truth) & (truth <= high))
        print(f"| {method} | {covered} | {values.mean():.3f} | ± {(high - low).mean() / 2:.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/off_policy"))
    parser.add_argument("--seed", type=int, default=0, help="the task, and the first repeat")
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("studies", nargs="*", default=["policies", "bandit"])
    flags = parser.parse_args()
    startup.load_library()
    if "policies" in flags.studies:
        ten_policies(flags.root_dir, flags.seed)
    if "bandit" in flags.studies:
        bandit_coverage(flags.root_dir, range(flags.seed, flags.seed + flags.repeats))


if __name__ == "__main__":
    main()

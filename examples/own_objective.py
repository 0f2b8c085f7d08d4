"""An objective of your own: advantage-weighted regression. It is logged under its class name."""

import functools
import sys

import tensorflow as tf

from tfa_ext import agents, environments, estimators, networks, objectives, optimizers, train


class AdvantageWeighted(objectives.Objective):
    """Imitates each action in proportion to exp(advantage)."""

    needs = "distribution"
    needs_sequences = False  # It treats each step alone, so minibatches may mix them.

    def loss(self, outputs, estimates, reference):
        return -outputs.log_prob() * tf.minimum(tf.exp(estimates.advantages), 20.0)


agent = functools.partial(
    agents.ModularAgent,
    objective=AdvantageWeighted(),
    optimizer=optimizers.Minibatches(optimizers.Gradient(learning_rate=1e-3), epochs=4),
    estimator=estimators.Estimator(
        bootstrap=estimators.ValueBootstrap(), advantage=True, normalize_advantages=True
    ),
    baseline=networks.StateValueNetwork(),
    baseline_objective=objectives.StateValue(),
)
cartpoles = functools.partial(environments.load, "CartPole-v1", batch_size=8)
result = train.Trainer(sys.argv[1], cartpoles, agent, steps=20_000).run()
print(f"return: {result['eval_return_mean']:.0f}")

"""An algorithm that no preset offers: checked natural-gradient steps on half-batches."""

import functools
import sys

from tfa_ext import agents, environments, estimators, networks, objectives, optimizers, train


def checked_natural(time_step_spec, action_spec, seed):
    step = optimizers.DoubleCheck(optimizers.NaturalGradient(max_kl=0.004))
    bootstrap = estimators.ValueBootstrap()
    return agents.ModularAgent(
        time_step_spec,
        action_spec,
        objective=objectives.PolicyGradient(clip=0.2) + 0.01 * objectives.Entropy(),
        optimizer=optimizers.MultiStep(optimizers.Subsample(step, fraction=0.5), steps=3),
        estimator=estimators.Estimator(horizon=20, bootstrap=bootstrap, advantage=True),
        baseline=networks.StateValueNetwork(),
        baseline_objective=objectives.StateValue(huber=1.0),
        baseline_optimizer=optimizers.Minibatches(optimizers.Gradient(learning_rate=3e-3), 4),
        seed=seed,
    )


cartpoles = functools.partial(environments.load, "CartPole-v1", batch_size=8)
result = train.Trainer(sys.argv[1], cartpoles, checked_natural, steps=20_000).run()
print(f"return: {result['eval_return_mean']:.0f}")

"""Acts by trying out futures in a model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext import returns, schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import MOST_COPIES, MOST_IMAGINED_STEPS, require_within
from tfa_ext._core.tensors import Nest, dimensions, reshape_outer, swap_outer, zero_rows
from tfa_ext._runtime import compilers
from tfa_ext._runtime.calls import traced_once
from tfa_ext.distributions import ActionDistribution, Categorical, Gaussian, Packed
from tfa_ext.networks.dynamics import LATENT, Dynamics, KnownDynamics
from tfa_ext.networks.steps import Steps
from tfa_ext.policies.base import EXPLORATION, POLICY, AgentContext, Choice
from tfa_ext.policies.sampling import SamplingPolicy
from tfa_ext.schedules import Parameter

_SPARE_PROBABILITY = 0.01  # Each choice keeps a little, so that a later round can still find it.


class Plan(NamedTuple):
    """Where candidates come from, [B, horizon, ...]. Floats are in units of half their range."""

    mean: tf.Tensor  # [..., D]
    deviation: tf.Tensor  # [..., D]
    logits: tf.Tensor  # [..., C, n]


@configurable
class PlanningPolicy(SamplingPolicy):
    """Plans by the cross-entropy method, as PlaNet does (Hafner et al., 2019).

    Each round draws `candidates` sequences of actions, scores them in the model by
    `returns.discounted_return`, and fits the next round's draws to the `elites`. The policy takes
    the first action of the last fit. The rest of its floats stays in the state, where the next
    plan starts from it. Candidates obey the real mask at first, and then the predicted one.

    Nothing beyond the horizon counts, and a predicted end stops the sum. Without exploration, the
    draws are the same at every step, so an observation and a state decide the action.

    Args:
      model: a `WorldModel`, or a function in TensorFlow ops of batches (observation, action). That
        returns (next observation, reward), and may add a discount, which is 0 at an end.
      action_noise, epsilon: exploration, as in `SamplingPolicy`.
      jit_compile: whether all rounds are one XLA program.
    """

    acts_in_graph = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        model: Callable[..., Any],
        horizon: int = 15,
        candidates: int = 100,
        elites: int = 10,
        rounds: int = 3,
        discount: float = 1.0,
        action_noise: Parameter = 0.0,
        epsilon: Parameter = 0.0,
        jit_compile: bool = True,
        observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        context: AgentContext | None = None,
    ) -> None:
        require_within("PlanningPolicy.horizon", horizon, 1, MOST_IMAGINED_STEPS)
        require_within("PlanningPolicy.candidates", candidates, 2, MOST_COPIES)
        require_within("PlanningPolicy.elites", elites, 1, candidates)
        require(rounds >= 1, f"PlanningPolicy.rounds must be at least 1, not {rounds}.")
        schedules.require_fraction(discount, "PlanningPolicy.discount")
        is_learned = isinstance(model, Dynamics)
        self._horizon, self._candidates, self._elites = horizon, candidates, elites
        self._rounds, self._discount = rounds, discount
        self._traced_search = traced_once(self._search, jit_compile)
        super().__init__(
            time_step_spec,
            action_spec,
            model if is_learned else KnownDynamics(model),
            temperature=0.0,
            epsilon=epsilon,
            action_noise=action_noise,
            weight_noise=0.0,
            longest_repeat=1,
            observation_and_action_constraint_splitter=observation_and_action_constraint_splitter,
            seed=seed,
            context=context,
        )
        require(
            is_learned or not self.observation_and_action_constraint_splitter,
            "A dynamics function cannot say what later masks allow: plan with a WorldModel.",
        )
        if epsilon == action_noise == 0:
            self._salt = None
        if jit_compile:
            compilers.start_xla_quietly()

    def _seed(self, given: Any) -> Any:
        return super()._seed(given) if self._salt else seeding.as_pair(0)

    def _exploration_spec(self) -> Nest:
        layout = self._layout
        return tf.TensorSpec([self._horizon, len(layout.low)]) if layout.has_reals else ()

    def _choose(self, steps: Steps, state: Mapping[str, Nest], seed: Any) -> Choice:
        prediction, after = self._network(steps, state.get(POLICY, ()))
        layout, outer = self._layout, [dimensions(steps.is_first)[0], self._horizon]
        mean = state[EXPLORATION] if layout.has_reals else tf.zeros([*outer, 0])
        mean = zero_rows(steps.is_first, mean)
        start = Plan(mean, tf.ones_like(mean), tf.zeros([*outer, *layout.in_range.shape]))
        present = prediction.extras[LATENT], steps.mask, steps.trade_off
        plan = self._traced_search(start, present, seeding.fold(seed, -4))
        center, radius = layout.center_and_radius()
        spread = tf.math.log(radius * plan.deviation[:, 0] + 1e-6)
        distribution = ActionDistribution(
            Categorical.masked(plan.logits[:, 0], steps.mask) if layout.has_choices else (),
            Gaussian(center + radius * plan.mean[:, 0], spread) if layout.has_reals else (),
        )
        rest = tf.pad(plan.mean[:, 1:], [[0, 0], [0, 1], [0, 0]]) if layout.has_reals else ()
        sample, _ = self._explore(distribution, steps, state, seed)
        return Choice(distribution, sample, {POLICY: after, EXPLORATION: rest})

    def _search(self, start: Plan, present: tuple[Any, ...], seed: tf.Tensor) -> Plan:
        copies = tf.nest.map_structure(lambda x: tf.repeat(x, self._candidates, 0), present)

        def refit(number: tf.Tensor, plan: Plan) -> tuple[tf.Tensor, Plan]:
            reals, preferences = self._draw(plan, seeding.fold(seed, number))
            scores, choices = self._play(reals, preferences, *copies)
            scores = tf.where(tf.math.is_nan(scores), -np.inf, scores)
            best = tf.math.top_k(tf.reshape(scores, [-1, self._candidates]), self._elites).indices

            def elite(each: tf.Tensor) -> tf.Tensor:
                grouped = reshape_outer(each, 1, [dimensions(best)[0], self._candidates])
                return tf.gather(grouped, best, batch_dims=1)

            mean, variance = tf.nn.moments(elite(reals), [1])
            fitted = Plan(
                mean,
                tf.sqrt(variance),
                tf.math.log(tf.reduce_mean(elite(choices), 1) + _SPARE_PROBABILITY),
            )
            return number + 1, Plan(*(tf.ensure_shape(x, y.shape) for x, y in zip(fitted, plan)))

        return tf.while_loop(lambda number, _: number < self._rounds, refit, (0, start))[1]

    def _draw(self, plan: Plan, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Floats, and logits with Gumbel noise, [B * candidates, horizon, ...].

        All rows of the batch get the same noise. The first candidate has the mean's floats.
        """
        shape = [self._candidates, self._horizon]
        noise = seeding.normal([*shape, plan.mean.shape[-1]], seeding.fold(seed, 0))
        noise *= (np.arange(self._candidates) > 0).astype(np.float32).reshape(-1, 1, 1)
        limit = np.where(self._layout.is_bounded, 1, np.inf).astype(np.float32)
        reals = plan.mean[:, tf.newaxis] + plan.deviation[:, tf.newaxis] * noise
        uniform = seeding.uniform([*shape, *plan.logits.shape[2:]], seeding.fold(seed, 1))
        preferences = plan.logits[:, tf.newaxis] - tf.math.log(-tf.math.log(uniform + 1e-20))
        rows = dimensions(plan.mean)[0] * self._candidates
        return reshape_outer((tf.clip_by_value(reals, -limit, limit), preferences), 2, [rows])

    def _play(
        self, reals: Any, preferences: Any, latent: Nest, mask: Any, trade_off: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The worth of each candidate, [N], and its one-hot choices, [N, horizon, C, n]."""
        layout, model, (center, radius) = (
            self._layout,
            self._network,
            self._layout.center_and_radius(),
        )
        assert isinstance(model, Dynamics)

        def advance(carried: tuple[Any, ...], drawn: tuple[Any, Any]) -> tuple[Any, ...]:
            latent, mask = carried[:2]
            action, chosen = Packed(), drawn[1]
            if layout.has_choices:
                action = Packed(Categorical.masked(drawn[1], mask).mode())
                chosen = tf.one_hot(action.choices, layout.width)
            if layout.has_reals:
                floats = tf.clip_by_value(center + radius * drawn[0], layout.low, layout.high)
                action = action._replace(reals=floats)
            step = model.imagine(latent, action)
            mask = step.mask if tf.is_tensor(mask) and tf.is_tensor(step.mask) else mask
            return step.latent, mask, step.reward, step.discount, chosen

        rows = dimensions(reals)[0]
        blanks = tf.zeros([rows, model.heads.count]), tf.zeros([rows]), preferences[:, 0]
        # An error in a user's dynamics would leave tf.scan's caching device on the variable scope,
        # where it breaks the stock agents that are built later. This scope is a copy.
        with tf.compat.v1.variable_scope(tf.compat.v1.get_variable_scope()):
            played = tf.scan(advance, swap_outer((reals, preferences)), (latent, mask, *blanks))
        reward, discount, choices = played[2:]
        discount = self._discount * discount[..., tf.newaxis]
        total = returns.discounted_return(reward, discount, None, axis=0)[0]
        return model.heads.utility(total, trade_off), swap_outer(choices)

"""CartPole-v1 in TensorFlow ops."""

import math

import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._core.configurable import configurable
from tfa_ext.environments.compiled import CompiledEnvironment

_GRAVITY, _FORCE, _SECONDS = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _HALF_LENGTH = 0.1, 1.1, 0.5
_FARTHEST, _STEEPEST = 2.4, math.radians(12)


@configurable
class CompiledCartPole(CompiledEnvironment):
    """The state is [position, velocity, angle, angular velocity], and is also the observation."""

    def __init__(self, batch_size: int = 1, seed: int | None = None) -> None:
        action_spec = tensor_spec.BoundedTensorSpec([], tf.int64, 0, 1)
        super().__init__(tf.TensorSpec([4]), action_spec, batch_size, 500, seed)

    def start(self, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([self.batch_size, 4], seed, -0.05, 0.05, alg="philox")

    def advance(
        self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        sin, cos, lever = tf.sin(angle), tf.cos(angle), _POLE_MASS * _HALF_LENGTH / _TOTAL_MASS
        push = tf.where(action == 1, _FORCE, -_FORCE) / _TOTAL_MASS + lever * spin**2 * sin
        turning = (_GRAVITY * sin - cos * push) / (_HALF_LENGTH * 4 / 3 - lever * cos**2)
        state += _SECONDS * tf.stack([velocity, push - lever * turning * cos, spin, turning], 1)
        has_fallen = (tf.abs(state[:, 0]) > _FARTHEST) | (tf.abs(state[:, 2]) > _STEEPEST)
        return state, tf.ones([self.batch_size]), has_fallen

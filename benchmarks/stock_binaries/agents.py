"""The statement to change in each binary.

`specs` and `given` are what the binary passes to the stock agent, by position and by name. `steps`
is its `train_sequence_length`.
"""

import math

import numpy as np
from tf_agents.utils import common

from tfa_ext import presets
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
        huber=None if given.td_errors_loss_fn is common.element_wise_squared_loss else 1.0,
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
        discount=getattr(given, "discount_factor", 0.99),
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

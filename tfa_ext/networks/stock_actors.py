"""Reads what TF-Agents' actor networks give: TFP distributions, or for DDPG the action itself."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions.utils import SquashToSpecNormal

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import dimensions
from tfa_ext.distributions import (
    ActionDistribution,
    ActionLayout,
    Categorical,
    Gaussian,
    SquashedGaussian,
)
from tfa_ext.networks import encoding

Parameters = dict[str, tf.Tensor]


def parameters_of(given: Any) -> Parameters:
    """The tensors, [N, ...], that define one action's distribution."""
    if isinstance(given, tfp.distributions.Independent):
        return parameters_of(given.distribution)
    if isinstance(given, SquashToSpecNormal):
        base = parameters_of(given.input_distribution)
        zeros = tf.zeros_like(base["mean"])
        center, radius = (
            zeros + tf.cast(x, tf.float32) for x in (given.action_means, given.action_magnitudes)
        )
        return {**base, "center": center, "radius": radius}
    if hasattr(given, "logits_parameter"):
        return {"logits": given.logits_parameter()}
    require(
        type(given).__name__ in ("Normal", "MultivariateNormalDiag"),
        "An actor network must give Categorical, Normal or tanh-squashed Normal distributions, "
        f"not {given!r:.60}. Give PolicyNetwork(network, real_head=...) around a network that "
        "returns features.",
    )
    # Its own `mean()` and `stddev()` broadcast, and so lose sizes while the batch's is unknown.
    scale = given.scale if tf.is_tensor(given.scale) else given.scale.diag_part()
    mean, deviation = (tf.cast(x, tf.float32) for x in (given.loc, scale))
    deviation += tf.zeros_like(mean)
    return {"mean": mean, "log_std": tf.math.log(deviation)}


def distribution_of(leaves: list[Parameters], layout: ActionLayout, mask: Any) -> Any:
    """Joins the parameters of each action, in the order of the flattened spec."""
    logits = []
    for leaf in (leaf["logits"] for leaf in leaves if "logits" in leaf):
        shape = [dimensions(leaf)[0], leaf.shape[1:-1].num_elements(), leaf.shape[-1]]
        spare = layout.width - leaf.shape[-1]
        leaf = tf.reshape(leaf, shape)
        logits.append(tf.pad(leaf, [[0, 0], [0, 0], [0, spare]]) if spare else leaf)
    means, log_stds, centers, radii = (
        [encoding.flatten(leaf[key]) for leaf in leaves if key in leaf]
        for key in ("mean", "log_std", "center", "radius")
    )
    require(
        len(centers) in (0, len(means)),
        "The actor network squashes some float actions and not others: use one kind of projection.",
    )
    reals: Any = Gaussian(encoding.join(means), encoding.join(log_stds)) if means else ()
    if centers:
        reals = SquashedGaussian(reals, encoding.join(centers), encoding.join(radii))
    choices = Categorical.masked(tf.concat(logits, 1), mask) if logits else ()
    return ActionDistribution(choices, reals)

"""Features of each entity of a set, and of the whole set, which ignore the entities' order."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import EDGE_LINKS, EDGE_PRESENT, EDGES, ENTITIES, PRESENT
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_layer, require_within
from tfa_ext._core.tensors import reshape_outer
from tfa_ext.distributions import ActionLayout
from tfa_ext.networks import encoding
from tfa_ext.networks.sets import Sets, as_flags

_FAR = 1e9


class SetFeatures(NamedTuple):
    """What a trunk hands to a head whose actions point at entities."""

    pooled: tf.Tensor  # [N, F]
    entities: Sequence[tf.Tensor]  # [N, size, width] for each set


class _Layers(tf.Module):
    """Dense layers by name, each made at its first call. They act on the last axis."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self.layers = seed, dict[str, Any]()

    def named_parts(self) -> dict[str, Any]:
        return {"": self.layers}

    def __call__(self, name: str, x: tf.Tensor, size: int, gain: float = 1.0) -> tf.Tensor:
        if name not in self.layers:
            require_layer((x.shape[-1], size))
            start = tf.keras.initializers.RandomNormal(
                0, gain * x.shape[-1] ** -0.5, seeding.derive(self._seed, name)
            )
            self.layers[name] = tf.keras.layers.Dense(size, kernel_initializer=start)
        flat = self.layers[name](tf.reshape(x, [-1, x.shape[-1]]))
        return tf.reshape(flat, [-1, *x.shape[1:-1], size])


@configurable
class EntityEncoder(tf.Module):
    """Embeds each kind of entity beside the ordinary inputs, and lets them inform each other.

    In each layer a graph's nodes get the mean message along their edges, in each direction. Then
    all entities are mixed: by the mean and maximum of each set (Zaheer et al., 2017), or by
    self-attention (Vaswani et al., 2017). No weight depends on a set's size, and absent entities
    change nothing.

    Args:
      heads: of the attention. They must divide `width`.
    """

    def __init__(
        self,
        width: int = 32,
        layers: int = 1,
        mixing: Literal["pooling", "attention"] = "pooling",
        heads: int = 4,
    ) -> None:
        super().__init__()
        require_within("EntityEncoder.layers", layers, 0, 64)
        require(min(width, heads) >= 1 and width % heads == 0, "heads must divide the width.")
        self._width, self._depth, self._mixing, self._heads = width, layers, mixing, heads

    def copy(self) -> "EntityEncoder":
        return EntityEncoder(self._width, self._depth, self._mixing, self._heads)

    def build(self, sets: Sets, seed: int) -> None:
        self._sets, self._dense = sets, _Layers(seed)

    def named_parts(self) -> dict[str, Any]:
        return {"": self._dense}

    def describe(self) -> str:
        return f"the sets {self._sets.names} by {self._mixing}, {self._depth} x {self._width}"

    def __call__(self, leaves: Sequence[tf.Tensor], shared: Sequence[tf.Tensor]) -> SetFeatures:
        """From the observation's leaves, [N, ...], and its encoded ordinary inputs, each [N, F]."""
        dense, width, sets = self._dense, self._width, self._sets.leaves
        flags = [as_flags(leaves[x[PRESENT][0]])[..., tf.newaxis] for x in sets]
        hidden = []
        for s, own in enumerate(sets):
            x = dense(f"embed_{s}", self._rows(leaves, own[ENTITIES], flags[s]), width, 1.4)
            if shared:
                x += dense(f"shared_{s}", encoding.join(list(shared)), width)[:, tf.newaxis]
            hidden.append(tf.nn.relu(x))
        for layer in range(self._depth):
            for s in (s for s, own in enumerate(sets) if EDGE_LINKS in own):
                hidden[s] += self._messages(f"{layer}_{s}", hidden[s], leaves, sets[s])
            mix = self._attended if self._mixing == "attention" else self._with_pooled
            hidden = mix(layer, hidden, flags)
        return SetFeatures(_pooled(hidden, flags), hidden)

    def _rows(self, leaves: Sequence[tf.Tensor], which: list[int], flags: tf.Tensor) -> tf.Tensor:
        flat = [
            encoding.as_vector(reshape_outer(leaves[i], 2, [-1]), self._sets.spec_of(i))
            for i in which
        ]
        rows = encoding.join(flat)
        return tf.where(flags, tf.reshape(rows, [-1, flags.shape[1], rows.shape[1]]), 0.0)

    def _with_pooled(self, layer: int, hidden: list[Any], flags: list[Any]) -> list[Any]:
        dense, width, pooled = self._dense, self._width, _pooled(hidden, flags)
        mixed = []
        for s, x in enumerate(hidden):
            whole = dense(f"pooled_{layer}_{s}", pooled, width, 0.5)[:, tf.newaxis]
            mixed.append(x + tf.nn.relu(dense(f"own_{layer}_{s}", x, width) + whole))
        return mixed

    def _attended(self, layer: int, hidden: list[Any], flags: list[Any]) -> list[Any]:
        x, is_there = (tf.concat(each, 1) if each[1:] else each[0] for each in (hidden, flags))
        dense, width, heads, count = self._dense, self._width, self._heads, x.shape[1]

        def by_head(name: str, order: list[int]) -> tf.Tensor:
            projected = dense(f"{name}_{layer}", x, width)
            return tf.transpose(tf.reshape(projected, [-1, count, heads, width // heads]), order)

        scores = (
            by_head("query", [0, 2, 1, 3]) @ by_head("key", [0, 2, 3, 1]) * (heads / width) ** 0.5
        )
        shares = tf.nn.softmax(tf.where(tf.reshape(is_there, [-1, 1, 1, count]), scores, -_FAR))
        read = tf.transpose(shares @ by_head("value", [0, 2, 1, 3]), [0, 2, 1, 3])
        x += dense(f"read_{layer}", tf.reshape(read, [-1, count, width]), width, 0.5)
        x += dense(f"out_{layer}", tf.nn.relu(dense(f"in_{layer}", x, 2 * width, 1.4)), width, 0.5)
        return tf.split(x, self._sets.sizes, 1) if hidden[1:] else [x]

    def _messages(
        self, name: str, x: tf.Tensor, leaves: Sequence[tf.Tensor], own: Any
    ) -> tf.Tensor:
        """One-hot products gather and scatter, which every translation of a policy has."""
        flags, width = as_flags(leaves[own[EDGE_PRESENT][0]])[..., tf.newaxis], self._width
        links = tf.unstack(tf.cast(leaves[own[EDGE_LINKS][0]], tf.int32), axis=2)
        ends = [tf.where(flags, tf.one_hot(each, x.shape[1]), 0.0) for each in links]
        parts = [end @ x for end in ends] + (
            [self._rows(leaves, own[EDGES], flags)] if EDGES in own else []
        )
        sent = tf.nn.relu(self._dense(f"message_{name}", tf.concat(parts, 2), 2 * width, 1.4))
        received = []
        for end, half in zip(ends, tf.split(sent, 2, 2)):
            degrees = tf.reduce_sum(end, 1)[..., tf.newaxis]
            received += [
                tf.transpose(end, [0, 2, 1]) @ half / tf.maximum(degrees, 1.0),
                1 / (1 + degrees),
            ]
        return self._dense(f"received_{name}", tf.concat(received, 2), width)


class PointerHead(tf.Module):
    """Maps `SetFeatures` to `count` numbers for each value of each component, [N, count, C, n].

    An entity's come from one small network, of its own features and the pooled ones. With
    `is_prior`, they are random projections of a direction, whose root mean square is `gain`.
    """

    def __init__(
        self, layout: ActionLayout, count: int, seed: int, gain: float, is_prior: bool = False
    ) -> None:
        super().__init__()
        self._layout, self._count, self._gain = layout, count, gain
        self._dense, self._is_prior = _Layers(seed), is_prior

    @property
    def built(self) -> bool:
        return bool(self._dense.layers)

    def named_parts(self) -> dict[str, Any]:
        return {"": self._dense}

    def __call__(self, features: SetFeatures) -> tf.Tensor:
        layout, dense, rows = self._layout, self._dense, []
        for c, count in enumerate(layout.counts.tolist()):
            parts = []
            if c in layout.pointers:
                own = features.entities[layout.pointers[c]]
                whole = dense(f"pooled_{c}", features.pooled, own.shape[2], 0.5)[:, tf.newaxis]
                hidden = tf.nn.relu(dense(f"own_{c}", own, own.shape[2]) + whole)
                parts.append(tf.transpose(self._output(f"entity_{c}", hidden, 1), [0, 2, 1]))
                count -= own.shape[1]
            if count:
                others = self._output(f"others_{c}", features.pooled, count)
                parts.append(tf.reshape(others, [-1, self._count, count]))
            if surplus := layout.width - int(layout.counts[c]):
                parts.append(tf.tile(parts[0][..., :1] * 0, [1, 1, surplus]))
            rows.append(tf.concat(parts, 2) if parts[1:] else parts[0])
        return tf.stack(rows, 2)

    def _output(self, name: str, x: tf.Tensor, size: int) -> tf.Tensor:
        if self._is_prior:
            x = (x + 1e-4) * tf.math.rsqrt(tf.reduce_mean(tf.square(x + 1e-4), -1, keepdims=True))
        return self._dense(name, x, self._count * size, self._gain)


def _pooled(hidden: Sequence[tf.Tensor], flags: Sequence[tf.Tensor]) -> tf.Tensor:
    """Each set's mean, maximum and inverse size, which all stay in range as a set grows."""
    parts = []
    for x, is_there in zip(hidden, flags):
        count = tf.reduce_sum(tf.cast(is_there, tf.float32), 1)
        highest = tf.where(count > 0, tf.reduce_max(tf.where(is_there, x, -_FAR), 1), 0.0)
        mean = tf.reduce_sum(tf.where(is_there, x, 0.0), 1) / tf.maximum(count, 1.0)
        parts += [mean, highest, 4 / (1 + count) - 1]
    return tf.concat(parts, 1)

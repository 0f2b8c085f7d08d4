"""A small decision tree (CART: Breiman et al., 1984), as a policy and in words."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn import tree

from tfa_ext.reports.page import Branch, Outline

_LEAST_GAIN, _SMALLEST_LEAF = 0.005, 0.005


class Tree:
    """Fits `targets`, [N], from `table`, [N, inputs]. A split must remove 0.5% of the impurity."""

    def __init__(
        self, table: np.ndarray, targets: np.ndarray, is_quantity: bool, leaves: int
    ) -> None:
        # scikit-learn takes values within 1e-7 of each other for equal, so it gets unit-free ones.
        self._center, self._unit = table.mean(0), np.where(table.std(0) > 0, table.std(0), 1)
        self._size = (targets.std() or 1.0) if is_quantity else 1.0
        kind = tree.DecisionTreeRegressor if is_quantity else tree.DecisionTreeClassifier
        shares = np.unique(targets, return_counts=True)[1] / len(targets)
        self._model = kind(
            max_leaf_nodes=leaves,
            min_samples_leaf=_SMALLEST_LEAF,
            min_impurity_decrease=_LEAST_GAIN * (1 if is_quantity else 1 - shares @ shares),
            random_state=0,
        ).fit((table - self._center) / self._unit, targets / self._size)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return self._model.predict((table - self._center) / self._unit) * self._size

    def outline(
        self,
        names: Sequence[Any],
        is_whole: Sequence[bool],
        say: Callable[[float], str],
        unit: str = "steps",
    ) -> Outline:
        """`say` words a leaf's value. Two branches that end alike are one.

        An input of 0 or 1 has two names: what each of those means.
        """
        nodes = self._model.tree_

        def below(node: int) -> Any:
            """A leaf's words, or its two branches."""
            if (i := nodes.feature[node]) < 0:
                values, classes = nodes.value[node, 0], getattr(self._model, "classes_", None)
                return say(values[0] * self._size if classes is None else classes[values.argmax()])
            children = nodes.children_left[node], nodes.children_right[node]
            sides = list(map(below, children))
            if isinstance(sides[0], str) and sides[0] == sides[1]:
                return sides[0]
            edge = nodes.threshold[node] * self._unit[i] + self._center[i]
            digits = 3 + max(int(np.log10(abs(edge) / self._unit[i] + 1e-9)), 0)
            edge = int(np.floor(edge)) if is_whole[i] else float(f"{edge:.{digits}g}")
            own = [f"{names[i]} is {word} {edge:.12g}" for word in ("at most", "above")]
            conditions = own if isinstance(names[i], str) else names[i]
            return [branch(f"If {x}", *pair) for x, *pair in zip(conditions, children, sides)]

        def branch(condition: str, node: int, side: Any) -> Branch:
            if not isinstance(side, str):
                return Branch(f"{condition}:", side)
            share = nodes.n_node_samples[node] / nodes.n_node_samples[0]
            return Branch(f"{condition}: {side} ({share:.0%} of {unit})")

        whole = below(0)
        return Outline([Branch(f"Always: {whole}")] if isinstance(whole, str) else whole)

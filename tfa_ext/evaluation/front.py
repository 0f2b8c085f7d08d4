"""The returns that one agent reaches over all preferences."""

import importlib.util
import io
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import MOST_COPIES, require_within
from tfa_ext._files.filesystem import write_atomically
from tfa_ext.scalarizers.base import PerObjective, in_order

FILES = ("front.csv", "front.png")
_MOST_PANELS = 15


@configurable
class Front:
    """Sweeps the greedy policy over preferences, and writes `front.csv` and `front.png`.

    Args:
      preferences: how many: evenly spaced for two objectives, and else the corners and then
        uniform draws, the same in every run.
      episodes: for each preference.
      reference_point: for the hypervolume. By default each objective's lowest swept return, which
        does not compare between runs.
    """

    def __init__(
        self, preferences: int = 201, episodes: int = 3, reference_point: PerObjective | None = None
    ) -> None:
        require(preferences >= 2 and episodes >= 1, "A front needs 2 preferences and 1 episode.")
        require_within("Front.preferences", preferences, 2, MOST_COPIES)
        self._count, self.episodes, self._reference = preferences, episodes, reference_point

    def build(self, names: Sequence[str]) -> None:
        require(
            importlib.util.find_spec("moocore"),
            "A front needs moocore: install tfa_ext with its multi-objective extra.",
        )
        self._names = names
        if self._reference is not None:
            self._reference = in_order(self._reference, names, "Front.reference_point")

    def is_whole(self, folder: Path) -> bool:
        table, picture = (
            x.read_bytes() if x.is_file() else b"" for x in map(folder.joinpath, FILES)
        )
        return len(table.splitlines()) > self._count and picture.endswith(b"IEND\xaeB`\x82")

    def write(self, folder: Path, play: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        """`play` gives the mean return at a preference. Returns the figures for `result.json`."""
        import moocore

        preferences = self._preferences()
        returns = np.array([play(preference) for preference in preferences])
        header = [
            f"{kind}_{k}" for kind in ("preference", "return") for k in range(len(self._names))
        ]
        table = np.hstack([preferences, returns])
        write_atomically(
            folder / "front.csv",
            lambda file: np.savetxt(file, table, "%.9g", ",", header=",".join(header), comments=""),
        )
        picture = self._draw(returns, moocore.is_nondominated(returns, maximise=True))
        write_atomically(folder / "front.png", lambda file: file.write(picture))
        reference = returns.min(0).tolist() if self._reference is None else self._reference
        return {
            "hypervolume": float(moocore.hypervolume(returns, reference, maximise=True)),
            "reference_point": reference,
            "expected_utility": float((preferences @ returns.T).max(1).mean()),
        }

    def _preferences(self) -> np.ndarray:
        size = len(self._names)
        if size == 2:
            return np.linspace([0, 1], [1, 0], self._count, dtype=np.float32)
        drawn = np.random.default_rng(0).dirichlet(np.ones(size), self._count)
        return np.vstack([np.eye(size), drawn])[: self._count].astype(np.float32)

    def _draw(self, returns: np.ndarray, is_best: np.ndarray) -> bytes:
        from matplotlib.figure import Figure

        pairs = list(itertools.combinations(range(len(self._names)), 2))[:_MOST_PANELS]
        columns = min(len(pairs), 5)
        rows = -(-len(pairs) // columns)
        figure, content = (
            Figure((2 + 3 * columns, 1 + 3 * rows), layout="constrained"),
            io.BytesIO(),
        )
        for i, (x, y) in enumerate(pairs, 1):
            axes = figure.add_subplot(rows, columns, i)
            axes.plot(returns[:, x], returns[:, y], "x", color="silver", label="swept")
            axes.plot(returns[is_best, x], returns[is_best, y], "o", label="not dominated")
            axes.set_xlabel(f"return {self._names[x]}", parse_math=False)
            axes.set_ylabel(f"return {self._names[y]}", parse_math=False)
        axes.legend()
        figure.savefig(content, format="png")
        return content.getvalue()

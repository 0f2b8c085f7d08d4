"""An agent's variables by name, in a NumPy `.npz` file of their own."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfa_ext._core.errors import require
from tfa_ext._files.filesystem import write_atomically
from tfa_ext.agents import ModularAgent
from tfa_ext.runs import spaces
from tfa_ext.runs.stored_settings import DAMAGE

_ABOUT = "about/"


class Weights(NamedTuple):
    """`about` describes them: the `spaces`, the run's `settings`, and counts such as `steps`."""

    values: dict[str, np.ndarray]
    about: dict[str, Any]

    @classmethod
    def of(cls, agent: ModularAgent, **about: Any) -> "Weights":
        about["spaces"] = json.dumps(spaces.spaces_of(agent))
        return cls({name: x.numpy() for name, x in agent.named_variables().items()}, about)

    @classmethod
    def read(cls, path: Path) -> "Weights":
        """Raises one of `DAMAGE` unless the file is whole."""
        with np.load(path) as file:
            values = {name: file[name] for name in file if not name.startswith(_ABOUT)}
        return cls(values, about(path))

    def write(self, path: Path) -> None:
        described = {_ABOUT + name: number for name, number in self.about.items()}
        arrays: dict[str, Any] = {**self.values, **described}
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, lambda file: np.savez(file, **arrays))

    def checksum(self) -> int:
        total = 0
        for value in self.values.values():
            total = zlib.crc32(value.tobytes(), total)
        return total


def about(path: Path) -> dict[str, Any]:
    with np.load(path) as file:
        names = [name for name in file if name.startswith(_ABOUT)]
        return {name.removeprefix(_ABOUT): file[name].tolist() for name in names}


def is_ours(path: Path) -> bool:
    try:
        return bool({"settings", "edition"} & about(path).keys())  # The latter in format 2.
    except (*DAMAGE, TypeError):  # That is for an `.npy` file.
        return False


def assign(agent: ModularAgent, values: Mapping[str, np.ndarray], problem: str, fix: str) -> None:
    """Sets every variable of the agent, or refuses with `problem` and what differs."""
    variables = agent.named_variables()
    shapes = [{(k, tuple(x.shape)) for k, x in side.items()} for side in (values, variables)]
    differences = sorted(shapes[0] ^ shapes[1])[:3]
    require(not differences, f"{problem}, which differs in {differences}: {fix}")
    # An optimizer's state follows the order of its networks' weights.
    orders = [
        [name for name in side if name.startswith("networks/")] for side in (values, variables)
    ]
    require(orders[0] == orders[1], f"{problem}, whose weights come in another order: {fix}")
    for name, variable in variables.items():
        variable.assign(values[name])

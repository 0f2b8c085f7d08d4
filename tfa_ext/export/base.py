"""What a format of an export is."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfa_ext.acting.reading import Untranslatable
from tfa_ext.agents import ModularAgent
from tfa_ext.export.cases import Cases


class Job(NamedTuple):
    """`about` is the export's description."""

    agent: ModularAgent
    folder: Path
    cases: Cases
    about: dict[str, Any]


class Format:
    file: str

    def suits(self, agent: ModularAgent) -> bool:
        return True

    def write(self, job: Job) -> None:
        """Adds `file` to a folder that has the SavedModel, or raises `Untranslatable`."""
        raise NotImplementedError


def require_agreement(
    serve: Callable[[dict[str, np.ndarray]], Mapping[str, Any]], cases: Cases
) -> None:
    """On one row too, since the batch's size must be free."""
    for some in (cases, cases.first(1)):
        if name := some.difference(serve(some.inputs)):
            raise Untranslatable(f"this policy: its '{name}' came out differently")

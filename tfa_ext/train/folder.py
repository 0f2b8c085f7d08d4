"""A run folder: who may write to it, and whether it belongs to this run."""

import contextlib
import fcntl
import functools
import importlib.metadata
import json
import logging
import os
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from tfa_ext import _editions, _paths
from tfa_ext._errors import InputError, require
from tfa_ext.agents import ModularAgent
from tfa_ext.config import bindings, results
from tfa_ext.train import export_folder, front, migrations, spaces, weights
from tfa_ext.train.checkpoints import FORMAT_VERSION, RETRAIN, Checkpoints
from tfa_ext.train.export import Exporter
from tfa_ext.train.weights import Weights

_log = logging.getLogger("tfa_ext")
_EARLIER_DEFAULTS = (
    " If the program is unchanged, give Trainer functions that make the environment and the agent,"
    " so that it builds them with the defaults that the run began with."
)
Which = Literal["last", "best"]
_PACKAGES = ("tfa_ext", "tensorflow", "tf-agents", "gymnasium", "numpy")
_LOOP = "Trainer.loop"
_RESULTS = ("result.json", "metrics.csv", "policy", *front.FILES)


class RunFolder:
    """Nothing is written until it is `locked`.

    Attributes:
      edition: whose defaults the run in it is built with. See `_editions`.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path, self.policy = Path(path), Path(path, "policy")
        self.checkpoints, self.best_weights = Checkpoints(self.path), self.path / "weights/best.npz"
        self.exporter_of, self._exported = functools.cache(Exporter), set[str]()
        self._inputs: dict[str, str] = {}
        self.edition, self._has_saved = self.checkpoints.edition(), False

    def describe(self, config: str, settings: Mapping[str, str]) -> None:
        """`settings` must stay the same when a run goes on, and `config` is their gin text."""
        self._config, self._settings = config, dict(settings)

    def require_inputs(self, present: Mapping[str, str], state: Mapping[str, Any] | None) -> None:
        """`present` has a fingerprint of each thing that the run learns from, such as its logs."""
        self._inputs = {**present, **(state or {}).get("inputs", {})}
        for name, fingerprint in present.items():
            require(
                fingerprint == self._inputs[name],
                f"'{self.path}' was trained on other {name}: give those, or use a new root_dir "
                "with --init_from.",
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock however the process ends."""
        require(not self.path.is_file(), f"root_dir must be a folder, but '{self.path}' is a file.")
        if not self.checkpoints.paths():
            _paths.require_loadable(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another process is training in '{self.path}'.") from None
            yield
        finally:
            os.close(descriptor)

    def load(self) -> dict[str, Any] | None:
        """The state to go on from, or None if the folder holds no run."""
        state = self.checkpoints.load()
        if state is None:
            old = [name for name in _RESULTS if (self.path / name).exists()]
            config = self.path / "config.gin"
            if config.exists() and config.read_bytes() != self._config.encode():
                old.append(config.name)
            old += [f"weights/{path.name}" for path in self.checkpoints.foreign_files()]
            require(
                not old,
                f"'{self.path}' holds {', '.join(old)} but no checkpoint: use a new root_dir.",
            )
            return None
        before, now = state["settings"], self._settings
        if state["format_version"] == 1:  # It lost any binding that held an infinity.
            before = {k: x for k, x in now.items() if re.search(r"\binf\b", x)} | before
            if "OverlappedLoop" in now.get(_LOOP, ""):  # Shipped files that it may have begun with.
                before = {_LOOP: now[_LOOP]} | before
        changes = [
            f"\n  {key}: {before.get(key, '(not set)')} -> {now.get(key, '(not set)')}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key)
        ]
        require(
            not changes,
            f"'{self.path}' holds a run with other settings: restore them, or use a new root_dir."
            + "".join(changes),
        )
        return state

    def save(self, steps: int, state: dict[str, Any], agent: ModularAgent) -> None:
        if not self._has_saved:
            self._write("config.gin", self._config)
        variables = Weights.of(agent, edition=self.edition, steps=steps)
        own = {"settings": self._settings, "inputs": self._inputs}
        self.checkpoints.save(steps, own | state, variables)
        if not self._has_saved:  # A finished run that is extended is unfinished again.
            (self.path / "result.json").unlink(missing_ok=True)
        self._has_saved = True

    def assign(
        self, agent: ModularAgent, values: Mapping[str, Any], about: Mapping[str, Any] | None = None
    ) -> None:
        present = spaces.spaces_of(agent)
        changes = spaces.differences(spaces.stored_in(about or {}) or present, present)
        require(
            not changes,
            f"'{self.path}' was trained with other spaces than this environment has. To carry its "
            "weights over, start a new run with --init_from."
            + "".join(f"\n  {name}: {change}" for name, change in list(changes.items())[:6]),
        )
        problem = f"'{self.path}' holds another agent"
        problem += "" if "spaces" in (about or {}) else ", or one for other spaces"
        fix = "use a new root_dir." + _EARLIER_DEFAULTS * (self.edition < _editions.NEWEST)
        weights.assign(agent, values, problem, fix)

    def named_weights(self, checkpoint: Which) -> Weights | None:
        """None if the last ones are not apart, as in format 1."""
        require(self.path.is_dir(), f"There is no run folder '{self.path}'.")
        if checkpoint == "best":
            return self._best_weights()
        named, result = self.checkpoints.newest_weights(), results.read_result(self.path) or {}
        require(
            not named or named.values["counters/updates"] >= result.get("updates", 0),
            f"The weights with which '{self.path}' ended are missing. {RETRAIN}",
        )
        return named

    def restore(self, agent: ModularAgent, checkpoint: Which) -> None:
        if named := self.named_weights(checkpoint):
            return self.assign(agent, *named)
        self.assign(agent, migrations.renamed(self.checkpoints.positional_weights(), agent))

    def export(self, agent: ModularAgent, name: str = "policy") -> None:
        if name not in self._exported:
            export_folder.clear_if_damaged(self.path / name)
        with _paths.literal(self.path) as folder:
            self.exporter_of(agent).write(folder / name)
        self._exported.add(name)
        if name == self.policy.name and not _paths.matches_itself(self.path):
            _log.warning(
                "TensorFlow misreads the name '%s': copy it elsewhere to load it.",
                self.path / name,
            )

    def repair_config(self) -> None:
        path = self.path / "config.gin"
        text = path.read_bytes().decode("utf-8-sig", "replace") if path.exists() else None
        if text is None or not bindings.have_same_settings(text, self._config):
            self._write(path.name, self._config)

    def write_result(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        result = {**figures, "versions": versions, "format_version": FORMAT_VERSION}
        finite = json.loads(json.dumps(result), parse_constant=lambda _: None)  # JSON has no NaN.
        text = json.dumps(finite, indent=2)
        self._write("result.json", f"{text}\n")
        return finite

    def _best_weights(self) -> Weights:
        path = self.best_weights
        require(
            path.exists(),
            f"'{self.path}' has no best weights. A run keeps them from its next evaluation on.",
        )
        try:
            return Weights.read(path)
        except weights.DAMAGE:
            raise InputError(
                f"'{path}' is damaged: use the run's best/, or its last weights."
            ) from None

    def _write(self, name: str, text: str) -> None:
        _paths.write_atomically(self.path / name, lambda file: file.write(text.encode()))

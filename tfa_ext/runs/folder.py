"""A run folder: who may write to it, and whether it belongs to this run."""

import contextlib
import dataclasses
import fcntl
import functools
import importlib.metadata
import json
import logging
import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from tfa_ext._core.descriptions import Table
from tfa_ext._core.errors import InputError, require
from tfa_ext._files import filesystem
from tfa_ext.agents import ModularAgent
from tfa_ext.config import bindings
from tfa_ext.evaluation import front
from tfa_ext.export import export_folder
from tfa_ext.export.saved_model import Exporter
from tfa_ext.runs import migrations, results, spaces, stored_settings, weights
from tfa_ext.runs.checkpoints import FORMAT_VERSION, RETRAIN, Checkpoints
from tfa_ext.runs.stored_settings import DAMAGE
from tfa_ext.runs.weights import Weights

_log = logging.getLogger("tfa_ext")
_FOR_OTHER_AGENTS = (
    "use a new root_dir. If the program is unchanged, give Trainer functions in place of instances,"
    " so that it builds them with the defaults that the run began with."
)
Which = Literal["last", "best"]
_PACKAGES = ("tfa_ext", "tensorflow", "tf-agents", "gymnasium", "numpy")
_SETTINGS, _MARK = "settings.json", "tfa_ext_format"
_RESULTS = ("result.json", "metrics.csv", "policy", *front.FILES)


class RunFolder:
    """Nothing is written until it is `locked`.

    Attributes:
      settings: what the run in it is built with.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path, self.policy = Path(path), Path(path, "policy")
        self.checkpoints, self.best_weights = Checkpoints(self.path), self.path / "weights/best.npz"
        self.exporter_of, self._exported = functools.cache(Exporter), set[str]()
        self._inputs: dict[str, str] = {}
        self.settings, self._has_saved = stored_settings.read(self.path), False

    def describe(self, config: str, fixed: Mapping[str, str], values: Table) -> None:
        """What must stay the same when a run resumes: its gin text, more such pairs, its parts."""
        self._config, self._values = config, values
        self._bindings = {**bindings.settings_in(config), **fixed}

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
            filesystem.require_loadable(self.path)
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
        """The state to resume from, or None if the folder holds no run."""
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
        require(
            "Trainer.agent" in state["settings"] or "Trainer.agent" not in self._bindings,
            f"'{self.path}' was set up in Python, with parts that gin cannot name: resume it as it "
            "began.",
        )
        changes = self._changed_bindings(state) or self.settings.changes_in(self._values)
        require(
            not changes,
            f"'{self.path}' holds a run with other settings: restore them, or use a new root_dir."
            + "".join(f"\n  {key}: {before} -> {now}" for key, (before, now) in changes.items()),
        )
        return state

    def save(self, steps: int, state: dict[str, Any], agent: ModularAgent) -> None:
        if not self._has_saved:
            self._write("config.gin", self._config)
        own = {"settings": self._bindings, "inputs": self._inputs}
        self.checkpoints.save(steps, own | state, self.weights_of(agent, steps=steps))
        if not self._has_saved:  # A finished run that is extended is unfinished again.
            (self.path / "result.json").unlink(missing_ok=True)
            self._write_settings()
        self._has_saved = True

    def weights_of(self, agent: ModularAgent, **about: Any) -> Weights:
        """With the settings, so that each file is enough to open the run."""
        steps = self.settings.planned_steps
        settings = dataclasses.replace(self.settings, values=self._values, steps=steps)
        return Weights.of(agent, settings=stored_settings.encoded(settings), **about)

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
        weights.assign(
            agent, migrations.with_log_multipliers(values, agent), problem, _FOR_OTHER_AGENTS
        )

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
        with filesystem.literal(self.path) as folder:
            self.exporter_of(agent).write(folder / name)
        self._exported.add(name)
        if name == self.policy.name and not filesystem.matches_itself(self.path):
            _log.warning(
                "TensorFlow misreads the name '%s': copy it elsewhere to load it.",
                self.path / name,
            )

    def repair_config(self) -> None:
        path = self.path / "config.gin"
        text = path.read_bytes().decode("utf-8-sig", "replace") if path.exists() else None
        if text is None or not bindings.have_same_settings(text, self._config):
            self._write(path.name, self._config)
        if self.settings.values and not (self.path / _SETTINGS).exists():
            self._write_settings()

    def write_result(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        result = {**metrics, "versions": versions, "format_version": FORMAT_VERSION}
        finite = json.loads(json.dumps(result), parse_constant=lambda _: None)  # JSON has no NaN.
        text = json.dumps(finite, indent=2)
        self._write("result.json", f"{text}\n")
        return finite

    def _changed_bindings(self, state: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
        before, now = migrations.bindings_of(state, self._bindings), self._bindings
        defaults = {"Trainer.seed": "0", **self.settings.defaults}
        pairs = {
            key: tuple(side.get(key, defaults.get(key, "(not set)")) for side in (before, now))
            for key in sorted((before.keys() | now.keys()) - set(bindings.FREE))
        }
        return {key: (then, present) for key, (then, present) in pairs.items() if then != present}

    def _write_settings(self) -> None:
        """For reading only. A user's own file of that name stays."""
        path = self.path / _SETTINGS
        about = {_MARK: FORMAT_VERSION, "parts": self._values, "defaults": self.settings.defaults}
        if not os.path.lexists(path) or (path.is_file() and _MARK.encode() in path.read_bytes()):
            self._write(_SETTINGS, f"{json.dumps(about, indent=2)}\n")

    def _best_weights(self) -> Weights:
        path = self.best_weights
        require(
            path.exists(),
            f"'{self.path}' has no best weights. A run keeps them from its next evaluation on.",
        )
        try:
            return Weights.read(path)
        except DAMAGE:
            raise InputError(
                f"'{path}' is damaged: use the run's best/, or its last weights."
            ) from None

    def _write(self, name: str, text: str) -> None:
        filesystem.write_atomically(self.path / name, lambda file: file.write(text.encode()))

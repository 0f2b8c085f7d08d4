"""An Optuna study whose trials are run folders."""

import fcntl
import json
import re
import socket
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from tfa_ext import _seeds
from tfa_ext._errors import InputError, require
from tfa_ext._paths import write_atomically
from tfa_ext.tuning.jobs import Ending, Job, Pool
from tfa_ext.tuning.space import Dimension

_FIRST_FRESH_SEED = 1000
_TRIALS_BEFORE_PRUNING = 3


class _FolderLock:
    """For the journal. Optuna's own is a file that outlives a process which is killed."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self) -> bool:
        self._file = self._path.open("ab")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        return True

    def release(self) -> None:
        self._file.close()


class Study:
    """Trial N has the folder `trial_N`, with a run for each seed. Its score is their mean.

    Args:
      storage: an Optuna storage URL. By default the study is a journal file in `folder`.
      identity: what must be the same whenever and wherever the study goes on.
    """

    def __init__(
        self,
        folder: Path,
        dimensions: Sequence[Dimension],
        seeds: Sequence[int],
        storage: str | None,
        identity: Mapping[str, Any],
    ) -> None:
        self._folder, self._dimensions, self._seeds = folder, dimensions, seeds
        self._claims: dict[int, Any] = {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", module="optuna|tfa_ext.tuning")
        journal = folder / "study.log"
        if storage is None:
            lock: Any = _FolderLock(journal)
            backend = JournalFileBackend(str(journal), lock)
        try:
            self._study = optuna.create_study(
                storage=storage or JournalStorage(backend),
                pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, n_warmup_steps=2),
                study_name=folder.resolve().name if storage else "sweep",
                direction="maximize",
                load_if_exists=True,
            )
        except Exception as error:  # Each database has its own.
            raise InputError(f"Cannot open the study: {str(error).splitlines()[0]}") from None
        now = json.loads(json.dumps(identity))
        if "identity" not in self._study.user_attrs:
            self._study.set_user_attr("identity", now)
        before = self._study.user_attrs["identity"]
        changes = sorted(
            key for key in before.keys() | now.keys() if before.get(key) != now.get(key)
        )
        require(
            not changes, f"'{folder}' holds a sweep that differs in {changes}: use a new root_dir."
        )

    def search(self, pool: Pool, trials: int) -> None:
        """Goes on with any trial that was cut off, and adds more until there are `trials`."""
        for job, ending in pool.run(self._jobs(trials)):
            trial = job.tag
            if ending.is_fatal:  # The trial stays open, for when the cause is mended.
                raise InputError(str(ending.error))
            if ending.error:
                trial.set_user_attr("error", ending.error)
                self._study.tell(trial, state=TrialState.FAIL)
            elif ending.is_pruned:
                self._study.tell(trial, state=TrialState.PRUNED)
            else:
                self._study.tell(trial, float(np.mean(ending.scores)))
            self._claims.pop(trial.number).close()
            print(
                f"Trial {trial.number}: {_outcome(ending)} ({', '.join(job.bindings)})", flush=True
            )

    def finish(self, pool: Pool) -> None:
        """Trains the winner on fresh seeds, since its own flatter it, and writes `best.gin`."""
        trials = self._study.trials
        if open_ := [trial.number for trial in trials if trial.state == TrialState.RUNNING]:
            return print(f"Trials {open_} are running elsewhere, and the last will end the sweep.")
        errors = [trial.user_attrs["error"] for trial in trials if "error" in trial.user_attrs]
        is_any = any(trial.state == TrialState.COMPLETE for trial in trials)
        require(is_any, f"No trial came to its end. The first error was: {''.join(errors[:1])}")
        best = self._study.best_trial
        folder = self._folder / f"winner_{best.number}"
        chosen = [f"{each.name} = {best.params[each.name]}" for each in self._dimensions]
        seeds = [self._seeds[-1] + _FIRST_FRESH_SEED + i for i in range(len(self._seeds))]
        endings = [x for _, x in pool.run(Job(folder, chosen, [seed]) for seed in seeds)]
        errors = [ending.error for ending in endings if ending.error]
        require(not errors, f"Trial {best.number} won, but failed on a fresh seed: {errors[:1]}")
        scores = [ending.scores[0] for ending in endings]
        config = (folder / f"seed_{seeds[0]}" / "config.gin").read_text("utf-8")
        config = re.sub(r"(?m)^(\w+\.)*Trainer\.seed = .*\n", "", config)
        text = (
            f"# Trial {best.number} of a sweep. On fresh seeds it scored {np.mean(scores):.4g}.\n"
        )
        write_atomically(
            self._folder / "best.gin", lambda file: file.write((text + config).encode())
        )
        summary = {"trial": best.number, "bindings": chosen, "trial_score": best.value}
        summary |= {"fresh_seeds": seeds, "fresh_scores": scores}
        content = json.dumps(summary, indent=2).encode()
        write_atomically(self._folder / "sweep.json", lambda file: file.write(content + b"\n"))
        print(
            f"Trial {best.number} won with {best.value:.4g}, and scores {np.mean(scores):.4g} on "
            f"fresh seeds. Its config is {self._folder / 'best.gin'}"
        )

    def _jobs(self, total: int) -> Iterator[Job]:
        for stored in self._study.get_trials(states=[TrialState.RUNNING]):
            is_local = stored.user_attrs.get("host") in (None, socket.gethostname())
            if (is_local or self._folder_of(stored.number).exists()) and self._claim(stored.number):
                yield self._job(optuna.Trial(self._study, stored._trial_id))
        while (count := len(self._study.trials)) < total:
            # A seed for each trial, so that a study that goes on does not draw the same again.
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=min(max(total // 3, 4), 10),
                seed=_seeds.derive(self._seeds[0], f"trial {count}"),
                constant_liar=True,
            )
            trial = self._study.ask()
            if self._claim(trial.number):
                yield self._job(trial)

    def _job(self, trial: Any) -> Job:
        def prunes(step: int, score: float) -> bool:
            trial.report(score, step)
            return bool(trial.should_prune())

        trial.set_user_attr("host", socket.gethostname())
        chosen = [dimension.binding(trial) for dimension in self._dimensions]
        return Job(self._folder_of(trial.number), chosen, self._seeds, prunes, trial)

    def _claim(self, number: int) -> bool:
        """The system frees the lock however this process and its children end."""
        self._folder_of(number).mkdir(exist_ok=True)
        file = (self._folder_of(number) / "log.txt").open("ab")
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            return False
        self._claims[number] = file
        return True

    def _folder_of(self, number: int) -> Path:
        return self._folder / f"trial_{number:03d}"


def _outcome(ending: Ending) -> str:
    if ending.error:
        return f"failed: {ending.error}"
    return "pruned" if ending.is_pruned else f"{np.mean(ending.scores):.4g}"

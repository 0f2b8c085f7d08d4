"""An Optuna study whose trials are run folders."""

import fcntl
import json
import math
import socket
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.samplers import PartialFixedSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from tfa_ext._core import seeding
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.numbers import shown
from tfa_ext.tuning import journal
from tfa_ext.tuning.jobs import NUMBERS_PER_SEED, Ending, Job, Pool
from tfa_ext.tuning.space import Dimension
from tfa_ext.tuning.winner import Winner

_FIRST_FRESH_SEED = 1000
_TRIALS_BEFORE_PRUNING = 3
_PROPOSALS = 5


class Study:
    """Trial N has the folder `trial_N`, with a run for each seed. Its score is their mean.

    Args:
      storage: an Optuna storage URL. By default the study is a journal file in `folder`.
      identity: what must be the same whenever and wherever the study resumes.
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
        self._winner = Winner(folder)
        self._winner.require_writable()
        kept_in = storage or journal.storage(folder / "study.log")
        try:
            self._study = optuna.create_study(
                storage=kept_in,
                study_name=folder.resolve().name if storage else "sweep",
                direction="maximize",
                load_if_exists=True,
            )
        except Exception as error:  # Each database has its own.
            raise InputError(f"Cannot open the study: {str(error).splitlines()[0]}") from None
        require(
            self._study.directions == [optuna.study.StudyDirection.MAXIMIZE]
            and ("identity" in self._study.user_attrs or not self._study.trials),
            f"The storage has a study '{self._study.study_name}' that is no sweep of tfa_ext, or "
            "does not maximise: give --root_dir another name.",
        )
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
        summary = {"trial": best.number, "bindings": chosen, "trial_score": best.value}
        self._winner.write(summary | {"fresh_seeds": seeds, "fresh_scores": scores})
        print(
            f"Trial {best.number} won with {shown(best.value)}, and scores "
            f"{shown(np.mean(scores))} on "
            f"fresh seeds. Its config is {self._folder / 'best.gin'}"
        )

    def _jobs(self, total: int) -> Iterator[Job]:
        for stored in self._study.get_trials(states=[TrialState.RUNNING]):
            is_local = stored.user_attrs.get("host") in (None, socket.gethostname())
            if is_local or self._folder_of(stored.number).exists():
                yield from self._taken_up(stored.number, total)
        size = math.prod(dimension.size for dimension in self._dimensions)
        while len(self._study.trials) < total:
            if len(self._tried()) >= size:
                print(f"Each of the {size:.0f} settings has a trial.", flush=True)
                return
            yield from self._taken_up(self._study.ask().number, total)

    def _taken_up(self, number: int, total: int) -> Iterator[Job]:
        """The job of an open trial, unless another process has it or has just ended it."""
        if not self._claim(number):
            return
        stored = self._study.trials[number]
        if stored.state != TrialState.RUNNING:
            self._claims.pop(number).close()
            return
        setting = self._untried_setting(stored, total) | stored.params
        self._study.sampler = PartialFixedSampler(setting, RandomSampler())
        yield self._job(optuna.Trial(self._study, stored._trial_id))

    def _tried(self) -> set[tuple[Any, ...]]:
        names = [dimension.name for dimension in self._dimensions]
        whole = (trial for trial in self._study.trials if len(trial.params) == len(names))
        return {tuple(trial.params[name] for name in names) for trial in whole}

    def _untried_setting(self, stored: Any, total: int) -> dict[str, Any]:
        """TPE's proposal, or where that keeps to settings that were tried, a random other one."""
        # A seed for each trial, so that a study that resumes does not draw the same again.
        seed = seeding.derive(self._seeds[0], f"trial {stored.number}")
        startup, tried = min(max(total // 3, 4), 10), self._tried()
        samplers: list[Any] = [TPESampler(n_startup_trials=startup, seed=seed, constant_liar=True)]
        for sampler in samplers * _PROPOSALS + [RandomSampler(seed)] * (100 * len(tried)):
            setting = {
                x.name: sampler.sample_independent(self._study, stored, x.name, x.distribution())
                for x in self._dimensions
            }
            if tuple(setting.values()) not in tried:
                break
        return setting

    def _is_behind(self, number: int, step: int) -> bool:
        """Whether a run's best evaluation so far is below the finished trials' median at `step`."""
        trials, seed = self._study.get_trials(deepcopy=False), step // NUMBERS_PER_SEED
        scores = trials[number].intermediate_values
        own = [x for at, x in scores.items() if at // NUMBERS_PER_SEED == seed and at <= step]
        finished = [x.intermediate_values for x in trials if x.state == TrialState.COMPLETE]
        theirs = [each[step] for each in finished if step in each]
        is_time = len(own) >= 2 and len(finished) >= _TRIALS_BEFORE_PRUNING
        return bool(is_time and theirs and max(own) < np.median(theirs))

    def _job(self, trial: Any) -> Job:
        def prunes(step: int, score: float) -> bool:
            trial.report(score, step)
            return self._is_behind(trial.number, step)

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
    return "pruned" if ending.is_pruned else shown(np.mean(ending.scores))

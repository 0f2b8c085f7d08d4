"""Runs in processes of their own, which are forked once TensorFlow is imported.

That is safe because the parent runs no op, and so has none of TensorFlow's threads. A crash, or
memory that is never given back, then ends with its process.
"""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any, NamedTuple

import gin
import numpy as np

from tfa_ext._core.errors import InputError, require
from tfa_ext.config import bindings
from tfa_ext.config.reader import Config
from tfa_ext.runs.results import PRUNED
from tfa_ext.train import Callback, Trainer

_SET_PARENT_DEATH_SIGNAL = 1
_SECONDS_TO_SAVE = 120
NUMBERS_PER_SEED = 10**6


class Job(NamedTuple):
    """One run for each seed, in turn, each in `folder`/seed_N.

    `prunes` gets the number of each evaluation and its score, and says whether to give up.
    """

    folder: Path
    bindings: Sequence[str]
    seeds: Sequence[int]
    prunes: Callable[[int, float], bool] = lambda step, score: False
    tag: Any = None
    diagnoses: bool = False


class Ending(NamedTuple):
    """What came of a job: a score for each seed, unless it was pruned or has an `error`."""

    scores: Sequence[float] = ()
    is_pruned: bool = False
    error: str | None = None
    is_fatal: bool = False  # Whether every other job would fail too.
    trouble: str = ""  # The diagnosis of its last run, if that was asked for and went badly.


class Pool:
    """`config` serves every job."""

    def __init__(self, config: Config, size: int) -> None:
        self._config, self._size = config, size

    def run(self, jobs: Iterator[Job]) -> Iterator[tuple[Job, Ending]]:
        """Takes a job only when there is room for it, and yields each as it ends."""
        running: dict[Any, tuple[Job, Any]] = {}
        try:
            while True:
                while len(running) < self._size and (job := next(jobs, None)):
                    ours, theirs = connection.Pipe()
                    process = multiprocessing.get_context("fork").Process(
                        target=self._work, args=(job, theirs)
                    )
                    process.start()
                    theirs.close()
                    running[ours] = job, process
                if not running:
                    return
                for pipe in connection.wait(list(running)):
                    if ending := _answer(pipe, *running[pipe]):
                        job, process = running.pop(pipe)
                        process.join()
                        yield job, ending
        finally:
            _stop({pipe: process for pipe, (_, process) in running.items()})

    def _work(self, job: Job, pipe: connection.Connection) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        os.setpgid(0, 0)  # Ctrl-C comes to the parent alone.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        job.folder.mkdir(parents=True, exist_ok=True)
        with (job.folder / "log.txt").open("ab") as log:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
        try:
            ending = self._train(job, pipe)
        except Exception as error:
            traceback.print_exc()
            said = str(error).strip().partition("\n")[0]
            ending = Ending(
                error=said if isinstance(error, InputError) else f"{type(error).__name__}: {said}",
                is_fatal=isinstance(error, _Unused | OSError),
            )
        pipe.send(ending)
        sys.stderr.flush()
        os._exit(0)

    def _train(self, job: Job, pipe: connection.Connection) -> Ending:
        scores: list[float] = []
        for i, seed in enumerate(job.seeds):
            config = self._config.extended([*job.bindings, f"Trainer.seed = {seed}"])
            require(not config.value_of("ReverbStore.address"), "Runs cannot share a server.")
            gin.clear_config()
            config.apply()
            callbacks = [*(bindings.bound("Trainer.callbacks") or ()), _Reporting(pipe, i)]
            trainer = Trainer(job.folder / f"seed_{seed}", callbacks=callbacks, progress=False)
            if unused := bindings.unused() & bindings.table("\n".join(job.bindings)).keys():
                raise _Unused(f"Nothing uses {min(unused)}, so varying it would change nothing.")
            result = trainer.run()
            if result["stop_reason"] == PRUNED:
                return Ending(is_pruned=True)
            scores.append(result["score"])
        return Ending(scores, trouble=trainer.trouble(result) if job.diagnoses else "")


class _Unused(InputError):
    pass


class _Reporting(Callback):
    """Tells the parent of each evaluation. Those of the `index`-th seed are numbered apart."""

    def __init__(self, pipe: connection.Connection, index: int) -> None:
        self._pipe, self._number, self._is_pruned = pipe, index * NUMBERS_PER_SEED, False

    def on_evaluation(self, run: Any, returns: np.ndarray) -> None:
        self._number += 1
        if run.schedule.clock.counts["updates"]:  # Before that, a score says nothing of a setting.
            self._pipe.send((self._number, run.score(returns)))
            self._is_pruned = self._pipe.recv()

    def on_row(self, run: Any, row: dict[str, Any]) -> str | None:
        return PRUNED if self._is_pruned else None

    def get_state(self) -> Any:
        return [self._number]

    def set_state(self, state: Any) -> None:
        self._number = state[0]


def _stop(processes: dict[Any, Any]) -> None:
    """Each run saves first. One that is in an evaluation needs an answer to get that far."""
    deadline = time.monotonic() + _SECONDS_TO_SAVE
    try:
        for process in processes.values():
            process.terminate()
        while any(x.is_alive() for x in processes.values()) and time.monotonic() < deadline:
            for pipe in (pipe for pipe in processes if pipe.poll()):
                with contextlib.suppress(EOFError, OSError):
                    pipe.recv()
                    pipe.send(False)
            time.sleep(0.02)
    finally:
        for process in processes.values():
            process.kill()


def _answer(pipe: Any, job: Job, process: Any) -> Ending | None:
    try:
        message = pipe.recv()
        if isinstance(message, Ending):
            return message
        pipe.send(job.prunes(*message))
    except (EOFError, OSError):
        process.join()
        code = process.exitcode
        how = signal.Signals(-code).name if code < 0 else f"status {code}"
        return Ending(error=f"Its process ended with {how}.")
    return None

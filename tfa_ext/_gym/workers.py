"""Worker processes that each step a slice of a batch. Run as a module, this is one of them."""

import functools
import os
import random
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import connection
from typing import Any

import cloudpickle
import numpy as np

from tfa_ext._core.errors import InputError
from tfa_ext._gym.endings import Ending
from tfa_ext._gym.masks import LATE_MASK
from tfa_ext._gym.reading import Description, Outcome
from tfa_ext._gym.tasks import Tasks


class WorkerTasks:
    """Gives the very same results as `Tasks`, from `workers` fresh interpreters."""

    def __init__(
        self, make: Callable[[], Any], seeds: Sequence[int], always_masks: bool, workers: int
    ) -> None:
        edges = np.linspace(0, len(seeds), workers + 1).astype(int)
        self._slices = [slice(start, stop) for start, stop in zip(edges, edges[1:])]
        self._processes, self._pipes = [], []
        for part in self._slices:
            ours, theirs = connection.Pipe()
            # Not a fork, which would share random streams and hang in TensorFlow.
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
            theirs.close()
            ours.send_bytes(cloudpickle.dumps((make, seeds[part], always_masks)))
            self._processes.append(process)
            self._pipes.append(ours)
        self._receive()

    def describe(self) -> Description:
        first, *others = self._ask("describe")
        if any((other.mask is None) != (first.mask is None) for other in others):
            raise InputError(LATE_MASK)
        return first

    def reset(self) -> Outcome:
        return Outcome(*_combine(np.concatenate, self._ask("reset")))

    def step(self, actions: Any) -> Outcome:
        parts = [_sliced(actions, part) for part in self._slices]
        return Outcome(*_combine(np.concatenate, self._ask("step", parts)))

    def get_state(self) -> list[Any]:
        return [state for states in self._ask("get_state") for state in states]

    def set_state(self, states: list[Any]) -> bool:
        return all(self._ask("set_state", [states[part] for part in self._slices]))

    def take_endings(self) -> list[Ending]:
        answers = zip(self._slices, self._ask("take_endings"))
        return [(int(part.start) + i, info) for part, endings in answers for i, info in endings]

    def has(self, name: str) -> bool:
        return self._ask_first("has", name)

    def call(self, name: str, *arguments: Any) -> Any:
        return self._ask_first("call", name, *arguments)

    def render(self) -> Any:
        return self._ask("render")[0]

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                process.kill()
            process.communicate()
        self._processes = []

    def _ask(self, method: str, arguments: Sequence[Any] | None = None) -> list[Any]:
        """Asks every worker, with its entry of `arguments` if there are any."""
        each: list[Any] = (
            [()] * len(self._pipes) if arguments is None else [(x,) for x in arguments]
        )
        return self._exchange([(method, given) for given in each])

    def _ask_first(self, method: str, *arguments: Any) -> Any:
        return self._exchange([(method, arguments)])[0]

    def _exchange(self, requests: list[Any]) -> list[Any]:
        try:
            for pipe, request in zip(self._pipes, requests):
                pipe.send(request)
        except OSError:
            raise _died() from None
        return self._receive(len(requests))

    def _receive(self, count: int | None = None) -> list[Any]:
        try:
            answers = [pipe.recv() for pipe in self._pipes[:count]]
        except (EOFError, OSError):
            raise _died() from None
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers


def _combine(join: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    """Joins the matching arrays of several dicts and tuples that have the same structure."""
    first = items[0]
    if isinstance(first, dict):
        return {key: _combine(join, [item[key] for item in items]) for key in first}
    if isinstance(first, tuple):
        return tuple(_combine(join, list(parts)) for parts in zip(*items))
    return join(items)


def _sliced(actions: Any, part: slice) -> Any:
    return _combine(lambda one: one[0][part], [actions])


def _died() -> InputError:
    return InputError("An environment worker died: run with workers=0 to see why.")


def _serve(pipe: connection.Connection) -> None:
    def answer(function: Callable[[], Any]) -> None:
        try:
            pipe.send(function())
        except InputError as error:
            pipe.send(InputError(str(error)))
        except Exception:
            pipe.send(RuntimeError(f"In an environment worker:\n{traceback.format_exc()}"))

    def build() -> None:
        make, seeds, always_masks = cloudpickle.loads(pipe.recv_bytes())
        random.seed(seeds[0])  # For an environment that draws from the global generators.
        np.random.seed(seeds[0])
        held.append(Tasks(make, seeds, always_masks))

    held: list[Tasks] = []
    answer(build)
    while held:
        try:
            method, arguments = pipe.recv()
        except (EOFError, OSError):
            return held[0].close()
        answer(functools.partial(getattr(held[0], method), *arguments))


def _exit_with_parent() -> None:
    os.read(0, 1)  # Nothing is ever written; this returns when the parent is gone.
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent still has to save.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _serve(connection.Connection(int(sys.argv[1])))

"""Runs the roles as processes on this machine, and ends them all together."""

import ctypes
import logging
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from tfa_ext._core.errors import InputError

_log = logging.getLogger("tfa_ext")
READY = "The server is ready on port"
_SECONDS_TO_SAVE = 3.5
_MOST_RESTARTS_A_MINUTE = 5
_SET_PARENT_DEATH_SIGNAL = 1


class _Role:
    """Only the learner writes to the terminal. What another says is shown if it fails."""

    def __init__(self, name: str, arguments: Sequence[str], is_shown: bool = False) -> None:
        self.name, self._arguments, self._is_shown = name, arguments, is_shown
        self.started_at: list[float] = []
        self.start()

    def start(self) -> None:
        self._said = None if self._is_shown else tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tfa_ext", *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._said,
            stderr=self._said,
            start_new_session=True,  # Ctrl-C comes to the supervisor alone.
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
        )
        self.started_at.append(time.monotonic())

    def said(self) -> str:
        if self._said is None:
            return ""
        self._said.seek(0)
        return self._said.read().strip()

    def failure(self) -> InputError:
        code = self.process.returncode
        if code < 0:
            return InputError(
                f"The {self.name} was killed by {signal.Signals(-code).name}. "
                "The same command resumes from the last checkpoint."
            )
        return InputError(f"The {self.name} failed: {self.said().rpartition('error: ')[2]}")


def supervise(
    flags: Sequence[str], server_flags: Sequence[str], actors: int, port: int | None
) -> int:
    """`flags` go to every role. Returns the learner's exit status."""
    port, roles = port or _free_port(), []
    clients = [*flags, f"--replay_buffer_server_address=127.0.0.1:{port}"]
    unwind_on_signals()
    try:
        roles.append(
            server := _Role("server", ["server", *flags, *server_flags, f"--port={port}", "--stay"])
        )
        # The server builds the whole config, so a mistake in it is reported once, not by each role.
        while READY not in server.said():
            if server.process.poll() is not None:
                raise server.failure()
            time.sleep(0.05)
        print(server.said().partition(READY)[0], end="", file=sys.stderr)
        roles.append(_Role("learner", ["learner", *clients, f"--actors={actors}"], is_shown=True))
        roles += [_Role(f"actor {i}", ["actor", *clients, f"--task={i}"]) for i in range(actors)]
        return _watch(*roles)
    finally:
        _stop(roles)


def _watch(server: _Role, learner: _Role, *actors: _Role) -> int:
    while learner.process.poll() is None:
        if server.process.poll() is not None:
            raise server.failure()
        for actor in actors:
            if actor.process.poll():
                recent = sum(time.monotonic() - then < 60 for then in actor.started_at)
                # Bad input, such as a NaN reward, would only come again.
                if actor.process.returncode == 2 or recent > _MOST_RESTARTS_A_MINUTE:
                    raise actor.failure()
                _log.warning("The %s died, and is being replaced.", actor.name)
                actor.start()
        time.sleep(0.1)
    if learner.process.returncode < 0:
        raise learner.failure()
    return learner.process.returncode


def _stop(roles: list[_Role]) -> None:
    """The server goes last, so that the learner can still have the replay saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for actor in roles[2:]:
        actor.process.kill()
    if roles[1:] and roles[0].process.poll() is None:
        roles[1].process.terminate()
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        while roles[1].process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
    for role in reversed(roles):
        role.process.kill()
        role.process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def unwind_on_signals() -> None:
    """Makes SIGTERM an exception, as Ctrl-C is, so that a parent can let its children save."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's `&` leaves it ignored.

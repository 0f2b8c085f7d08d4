"""Reverb servers and clients that cannot hang.

Most of Reverb's calls block for ever once a server is gone, and ignore Ctrl-C meanwhile.
"""

import collections
import concurrent.futures
import itertools
import logging
import os
import queue
import re
import socket
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from tfa_ext import _stack
from tfa_ext._core.errors import InputError, require
from tfa_ext.replay import loopback

_Result = TypeVar("_Result")
_log = logging.getLogger("tfa_ext")
_SECONDS_UNTIL_GONE = 6
_SECONDS_WHILE_BUSY = 120  # For a server whose port is open, as during a large checkpoint.
_ITEMS_PER_EPISODE = 256
_CHECKPOINT = re.compile(r"\d{4}-\d\d-\d\dT")
_COMPARED = ("max_size", "max_times_sampled", "sampler_options", "remover_options")


def import_reverb() -> Any:
    _stack.require_reverb()
    import reverb

    return reverb


def start_server(
    tables: Sequence[Any],
    port: int | None = None,
    folder: str | os.PathLike | None = None,
    allow_network: bool = False,
) -> Any:
    """Returns a `reverb.Server` that answers only at `localhost`, unless `allow_network`.

    It loads the checkpoint in `folder`, which must hold nothing else: Reverb deletes the rest.
    """
    reverb, folder = import_reverb(), None if folder is None else Path(folder)
    if port is not None:  # Reverb would share a taken port in silence.
        try:
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("", port))
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {port} cannot be used ({error}): choose another.") from None
    entries = sorted(folder.iterdir()) if folder and folder.is_dir() else []
    others = [x.name for x in entries if not (x.is_dir() and _CHECKPOINT.match(x.name))]
    require(not others, f"Reverb would delete {others[:3]} from the run's replay/: move them away.")
    checkpointer = folder and reverb.checkpointers.DefaultCheckpointer(str(folder))
    try:
        server = reverb.Server(tables, port, checkpointer)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The replay in '{folder}' is damaged or another run's: {error}") from None
    if allow_network:
        _log.warning(
            "Reverb listens on port %d of every interface, with no authentication. Anyone who "
            "reaches it can read and change the data: shield it with a firewall.",
            server.port,
        )
        return server
    try:
        loopback.confine(server.port)
    except OSError as error:
        server.stop()
        raise InputError(
            f"This system cannot keep a Reverb server off the network ({error}), as Linux can from "
            "5.7 on. Behind a firewall, give --allow_network or ReverbStore.allow_network = True."
        ) from None
    return server


class Connection:
    """A client whose blocking calls go through `call`.

    Attributes:
      on_wait: gets the tables' info about once a second while a call blocks. It may raise.
    """

    def __init__(self, address: str, wait_seconds: int = _SECONDS_UNTIL_GONE) -> None:
        self._reverb, self.address = import_reverb(), address
        self.on_wait: Callable[[dict[str, Any]], None] = lambda _: None
        # A fresh client for each try, since one that has failed waits ever longer to reconnect.
        deadline = time.monotonic() + wait_seconds
        while not self._connects():
            require(
                time.monotonic() < deadline,
                f"No Reverb server answers at {address}: start one, or check the address. "
                "Other machines reach a `tfa-ext server` only if it has --allow_network.",
            )
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_work, args=[self._calls], daemon=True).start()

    def info(self) -> dict[str, Any]:
        deadline = time.monotonic() + _SECONDS_WHILE_BUSY
        while True:
            try:
                return self.client.server_info(_SECONDS_UNTIL_GONE)
            except (self._reverb.DeadlineExceededError, RuntimeError) as error:
                is_slow = isinstance(error, self._reverb.DeadlineExceededError)
                if not (is_slow and time.monotonic() < deadline and _is_open(self.address)):
                    message = f"The Reverb server at {self.address} has stopped answering."
                    raise InputError(message) from None

    def require_tables(self, tables: Sequence[Any]) -> None:
        """A server's checkpoint overrides its configuration, so even our own is checked."""
        found = self.info()
        for table in tables:
            require(
                table.name in found,
                f"The server at {self.address} has the tables {sorted(found)}, and no "
                f"'{table.name}'. It belongs to another run: give every role the same config.",
            )
            wanted, given = table.info, found[table.name]
            changes = [key for key in _COMPARED if getattr(wanted, key) != getattr(given, key)]
            changes += ["signature"] * (_shapes(wanted) != _shapes(given))
            require(
                not changes, f"The table '{table.name}' at {self.address} differs in {changes}."
            )

    def call(self, function: Callable[[], _Result]) -> _Result:
        """Runs `function` on another thread, for as long as the server lives."""
        future: concurrent.futures.Future[_Result] = concurrent.futures.Future()
        self._calls.put((function, future))
        while True:
            try:
                return future.result(1)
            except concurrent.futures.TimeoutError:
                self.on_wait(self.info())
            except (RuntimeError, tf.errors.OpError):
                self.info()  # It explains the error if the server is gone.
                raise

    def close(self) -> None:
        self._calls.put(None)

    def _connects(self) -> bool:
        self.client = self._reverb.Client(self.address)
        try:
            self.client.server_info(1)
        except self._reverb.DeadlineExceededError:
            return False
        except (RuntimeError, ValueError):
            time.sleep(0.5)
            return False
        return True


class ItemWriter:
    """Writes each nest of arrays whole, as one validated item."""

    def __init__(self, connection: Connection, table: str) -> None:
        self._connection, self._table, self._appended = connection, table, 0
        self._writer = connection.call(lambda: connection.client.trajectory_writer(1))
        self._columns: list[Any] = []  # `history` takes as long to read as an item to append.

    def write(self, items: Sequence[Any], priority: float = 1.0, may_wait: int = 0) -> None:
        """Returns once all but `may_wait` items are in the table, which gives back-pressure."""

        def write_all() -> None:
            writer = self._writer
            for item in items:
                writer.append(item)
                self._columns = self._columns or tf.nest.flatten(writer.history)
                writer.create_item(self._table, priority, [each[-1] for each in self._columns])
                # The writer keeps a reference for every step of an episode.
                self._appended = (self._appended + 1) % _ITEMS_PER_EPISODE
                if not self._appended:
                    writer.end_episode()
            writer.flush(may_wait)

        self._connection.call(write_all)


class StreamWriter:
    """Sends each row once. Items are windows of `length` rows, which share them."""

    def __init__(self, connection: Connection, table: str, length: int) -> None:
        self._connection, self._table, self._length = connection, table, length
        self._writer = connection.call(lambda: connection.client.trajectory_writer(length))
        self._recent: collections.deque[Any] = collections.deque(maxlen=length - 1)
        self._columns: list[Any] = []
        self._appended = 0

    def write(self, rows: Sequence[Any], wanted: Sequence[Any], priority: float) -> None:
        """`rows` are [T, B, ...]. Where `wanted`, [T, B], an item ends with that row."""

        def write_all() -> None:
            for row, flags in zip(rows, wanted):
                if self._appended >= _ITEMS_PER_EPISODE + self._length:
                    self._start_afresh()
                self._writer.append(tuple(row))
                self._recent.append(tuple(row))
                self._appended += 1
                self._columns = self._columns or tf.nest.flatten(self._writer.history)
                for column in itertools.compress(self._columns, flags):
                    self._writer.create_item(self._table, priority, [column[-self._length :]])
            self._writer.flush()

        self._connection.call(write_all)

    def _start_afresh(self) -> None:
        """The writer keeps a reference for every step of an episode."""
        self._writer.end_episode()
        for row in self._recent:
            self._writer.append(row)
        self._appended = len(self._recent)


def _is_open(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), 1).close()
    except (OSError, ValueError):
        return False
    return True


def _work(calls: "queue.SimpleQueue[Any]") -> None:
    for function, future in iter(calls.get, None):
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        del function, future


def _shapes(info: Any) -> list[Any]:
    return [(spec.shape.as_list(), spec.dtype) for spec in tf.nest.flatten(info.signature or ())]

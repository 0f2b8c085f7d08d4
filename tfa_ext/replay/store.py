"""Where a run's Reverb tables live."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._files import filesystem
from tfa_ext.config import bindings
from tfa_ext.replay.connection import Connection, import_reverb, start_server


@configurable
class ReverbStore:
    """Moves an `UpdateSchedule`'s memory to a Reverb table of the same kind and capacity.

    Args:
      address: of a running `tfa-ext server`. Without one, the run starts a server in its own
        process, which only this machine can reach.
      port: for that server; any free one by default.
      name: tells apart runs that have the same config. Table names hold a hash of both.
      wait_seconds: for the server at `address` to come up.
      allow_network: let that server listen on every interface. It has no authentication.
    """

    def __init__(
        self,
        address: str | None = None,
        port: int | None = None,
        name: str = "",
        wait_seconds: int = 6,
        allow_network: bool = False,
    ) -> None:
        import_reverb()
        require(not (address and port), "port is for a server that the run starts: drop one.")
        self.address, self._port, self.wait_seconds = address, port, wait_seconds
        settings = json.dumps([name, bindings.present()], sort_keys=True)
        self._run = hashlib.sha256(settings.encode()).hexdigest()[:12]
        self._server: Any = None
        self._allows_network = allow_network
        self._links = contextlib.ExitStack()

    def table_name(self, kind: str) -> str:
        return f"{kind}_{self._run}"

    def connect(self, tables: Sequence[Any], folder: Path | None) -> Connection:
        """A server that this starts keeps its checkpoints in `folder`/replay."""
        if self.address is None:
            folder = folder and self._links.enter_context(filesystem.literal(folder))
            self._server = start_server(
                tables, self._port, folder and folder / "replay", self._allows_network
            )
        address = self.address or f"127.0.0.1:{self._server.port}"
        connection = Connection(address, self.wait_seconds)
        connection.require_tables(tables)
        return connection

    def close(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None
        self._links.close()

"""A sweep's `best.gin` and `sweep.json`."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core.numbers import shown
from tfa_ext._files import output_files

_TITLE = re.compile(rb"# Trial (\d+) of a sweep\. .*\n")


class Winner:
    """A file is this sweep's own if it describes a winner whose runs are in the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kinds = {
            folder / "best.gin": output_files.Kind("config of this sweep", self._is_config),
            folder / "sweep.json": output_files.Kind("summary of this sweep", self._is_summary),
        }

    def require_writable(self) -> None:
        for path, kind in self._kinds.items():
            output_files.require_replaceable(path, kind, "move it away, or use a new root_dir")

    def write(self, summary: dict[str, Any]) -> None:
        trial, score = summary["trial"], np.mean(summary["fresh_scores"])
        title = f"# Trial {trial} of a sweep. On fresh seeds it scored {shown(score)}.\n"
        text = f"{json.dumps(summary, indent=2)}\n"
        contents = title.encode() + self._configs(trial)[0], text.encode()
        for (path, kind), content in zip(self._kinds.items(), contents):
            output_files.write(path, kind, content)

    def _configs(self, trial: Any) -> list[bytes]:
        paths = sorted((self._folder / f"winner_{trial}").glob("seed_*/config.gin"))
        return [re.sub(rb"(?m)^(\w+\.)*Trainer\.seed = .*\n", b"", x.read_bytes()) for x in paths]

    def _is_config(self, content: bytes) -> bool:
        title = _TITLE.match(content)
        return bool(title and content[title.end() :] in self._configs(int(title[1])))

    def _is_summary(self, content: bytes) -> bool:
        found = re.match(rb'{\n  "trial": (\d+),\n  "bindings"', content)
        return bool(found and self._configs(int(found[1])))

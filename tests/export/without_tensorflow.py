"""Plays whole episodes of exports that the tests wrote. Importing TensorFlow here fails."""

import pickle
import sys
from pathlib import Path

sys.modules["tensorflow"] = None

from examples.play_onnx import Policy, check  # noqa: E402

for folder in map(Path, sys.argv[1:]):
    check(policy := Policy(folder / "export"))
    steps, played = pickle.loads((folder / "episodes").read_bytes()), []
    for is_first, inputs in steps:
        if is_first:
            policy.reset()
        played.append(policy(**inputs))
    (folder / "played").write_bytes(pickle.dumps(played))

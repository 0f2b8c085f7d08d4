"""Tests an exported policy against its own examples, with only onnxruntime and NumPy.

python examples/play_onnx.py EXPORT
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime


class Policy:
    """Takes batches by the names in `policy.json`, and carries any state from call to call."""

    def __init__(self, folder, file="policy.onnx"):
        self.about = json.loads(Path(folder, "policy.json").read_text())
        self._session = onnxruntime.InferenceSession(str(Path(folder, file)))
        self._shapes = {each.name: each.shape for each in self._session.get_inputs()}
        self._random, self.state = np.random.default_rng(), None

    def reset(self):
        """Call it when an episode starts."""
        self.state = None

    def __call__(self, **given):
        rows = len(next(iter(given.values())))
        if "state" in self._shapes and "state" not in given:
            is_new = self.state is None
            given["state"] = np.zeros((rows, self._shapes["state"][1])) if is_new else self.state
        if "noise" in self._shapes:
            given.setdefault("noise", self._random.random((rows, self._shapes["noise"][1])))
        dtypes = {
            name: each["dtype"].replace("string", "O")
            for name, each in self.about["inputs"].items()
        }
        inputs = {name: np.asarray(x, dtypes.get(name, "float32")) for name, x in given.items()}
        names = [each.name for each in self._session.get_outputs()]
        outputs = dict(zip(names, self._session.run(None, inputs)))
        self.state = outputs.get("next_state")
        return outputs


def check(policy):
    examples = policy.about["examples"]
    outputs = policy(**examples["inputs"])
    for name, wanted in examples["outputs"].items():
        if outputs[name].dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], wanted, 1e-3, 1e-3 * np.abs(wanted).max())
        else:
            np.testing.assert_array_equal(outputs[name], wanted)
    return f"The policy gives its examples' outputs: {', '.join(examples['outputs'])}."


if __name__ == "__main__":
    print(check(Policy(sys.argv[1])))

"""One action of a 64-64 policy in each form: `python -m benchmarks.serving`.

The forms take turns on one core, and each figure is the median of its turns.
"""

import os
import statistics
import tempfile
import timeit
from pathlib import Path

from tfa_ext.cli import startup

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
startup.load_library()

import onnxruntime  # noqa: E402
import tensorflow as tf  # noqa: E402

from benchmarks import commands  # noqa: E402
from tfa_ext import presets  # noqa: E402
from tfa_ext.train import Trainer  # noqa: E402

CALLS, TURNS = 2000, 5
PEER = f"""
import timeit, stable_baselines3, torch
torch.set_num_threads(1)
model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1")
seen = model.env.reset()
print(min(timeit.repeat(lambda: model.predict(seen, deterministic=True), number={CALLS}, repeat=3)))
"""


def main():
    commands.install_peers(Path(".venv-peers"))
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(f"{folder}/run", "CartPole-v1", presets.ppo, steps=2000, progress=False)
        trainer.run()
        trainer.export(served := Path(folder, "served"))
        seen = trainer.environment.reset().observation[:1]
        session = onnxruntime.InferenceSession(str(served / "policy.onnx"))
        saved = tf.saved_model.load(str(served))
        lite = tf.lite.Interpreter(str(served / "policy.tflite")).get_signature_runner()
        size = (served / "policy.onnx").stat().st_size
    calls = {
        "ONNX": lambda: session.run(None, {"observation": seen}),
        "TFLite": lambda: lite(observation=seen),
        "SavedModel": lambda: saved.act(observation=seen),
    }
    seconds = {name: [] for name in (*calls, "Stable-Baselines3")}
    for _ in range(TURNS):
        for name, call in calls.items():
            seconds[name].append(min(timeit.repeat(call, number=CALLS, repeat=3)))
        seconds["Stable-Baselines3"].append(
            float(commands.output_of([".venv-peers/bin/python", "-c", PEER]))
        )
    for name, each in seconds.items():
        print(f"| {name} | {statistics.median(each) / CALLS * 1e6:.1f} |")
    print(f"policy.onnx has {size:,} bytes.")


if __name__ == "__main__":
    main()

"""What the studies of the general files share."""

import argparse
import functools
import math
import tempfile
from pathlib import Path

from tfa_ext.cli import startup

startup.load_library()

import gin  # noqa: E402

from benchmarks import commands  # noqa: E402
from tfa_ext.config.reader import Config  # noqa: E402
from tfa_ext.train import Trainer, load_run  # noqa: E402

STEPS = {"ppo": 300_000, "dqn": 100_000, "sac": 30_000}


def train(files, name, steps, seed, measure, bindings=(), **options):
    gin.clear_config()
    named = [f"load_environment.name = {name!r}"] * isinstance(name, str)
    Config(files.split(), [f"STEPS = {steps}", *named, *bindings]).apply()
    with tempfile.TemporaryDirectory() as folder:
        options = {"eval_interval": 0, "progress": False, "seed": seed, **options}
        trainer = Trainer(folder, *[name] * (not named), **options)
        trainer.run()
        return measure(load_run(folder, agent=trainer.agent))


def main(about, root_dir, studies):
    """Each study is a function of `over_seeds` that yields the rows of a table."""
    named = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("studies", nargs="*", default=list(named))
    parser.add_argument("--root_dir", type=Path, default=Path(root_dir))
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    for study in flags.studies:

        def over_seeds(one, *arguments, factor=1, folder=flags.root_dir / study):
            calls = [(*arguments, seed) for seed in range(math.ceil(flags.seeds * factor))]
            return [
                commands.cached(
                    folder / f"{'_'.join(map(str, x))}.json", functools.partial(one, *x)
                )
                for x in calls
            ]

        for row in named[study](over_seeds):
            print(f"| {' | '.join(row)} |", flush=True)

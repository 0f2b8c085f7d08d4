"""The `sweep` command."""

import argparse
import importlib.util
from pathlib import Path

from tfa_ext._core import limits
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.numbers import shown
from tfa_ext._files import filesystem
from tfa_ext.cli import commands, startup
from tfa_ext.distributed import supervisor

_DEFAULT_TRIALS = 20


def sweep(flags: argparse.Namespace) -> None:
    """Search for good settings, or without --vary just run several seeds."""
    from tfa_ext.runs import stored_settings

    with stored_settings.of_sweep(Path(flags.root_dir)) as settings:
        _sweep(flags, settings.files)


def _sweep(flags: argparse.Namespace, shipped_files: dict[str, str]) -> None:
    from tfa_ext.config import bindings
    from tfa_ext.config.reader import Config
    from tfa_ext.tuning.space import Dimension

    dimensions = list(map(Dimension.parse, flags.vary))
    names = [dimension.name for dimension in dimensions]
    require(len(set(names)) == len(names), f"--vary names a binding twice: {names}.")
    require(
        dimensions or not (flags.trials or flags.storage), "--trials and --storage need --vary."
    )
    require(
        not dimensions or importlib.util.find_spec("optuna"),
        "A sweep needs Optuna: install tfa_ext with its tuning extra.",
    )
    limits.require_within("--jobs", flags.jobs, 1, limits.MOST_PROCESSES)
    limits.require_within("--seeds", flags.seeds, 1, limits.MOST_COPIES)
    filesystem.require_loadable(flags.root_dir)
    folder, common = Path(flags.root_dir), commands.bindings_of(flags)
    require(not (folder / "config.gin").exists(), f"'{folder}' holds a single run: use a new one.")
    shared = Config(flags.gin_file, common, shipped_files)
    config = shared.extended([each.example() for each in dimensions])
    first = int(config.value_of("Trainer.seed") or 0)
    seeds = range(first, first + flags.seeds)
    startup.load_library(runs_ops=False)
    config.apply()  # A wrong name is refused here, once.
    from tfa_ext.tuning.jobs import Job, Pool

    folder.mkdir(parents=True, exist_ok=True)
    supervisor.unwind_on_signals()
    pool = Pool(shared, flags.jobs)
    if not dimensions:
        for job, ending in pool.run(Job(folder, (), [seed], diagnoses=True) for seed in seeds):
            if ending.error:
                raise InputError(f"Seed {job.seeds[0]} failed: {ending.error}")
            print(
                f"Seed {job.seeds[0]}: {shown(ending.scores[0])}\n{ending.trouble}".strip(),
                flush=True,
            )
        return commands.compare(argparse.Namespace(folders=[folder], csv=None))
    from tfa_ext.tuning.study import Study

    identity = {**bindings.table(bindings.text()), "--vary": dimensions, "--seeds": list(seeds)}
    study = Study(folder, dimensions, seeds, flags.storage, identity)
    study.search(pool, flags.trials or _DEFAULT_TRIALS)
    study.finish(pool)

"""What each command does with its flags."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from tfa_ext._errors import InputError
from tfa_ext.cli import startup

Command = Callable[[argparse.Namespace], None]


def train(flags: argparse.Namespace) -> None:
    """Train an agent, or go on with the run that the folder holds."""
    startup.load_library()
    from tfa_ext.config.reader import Config
    from tfa_ext.train import Trainer

    config = Config(flags.gin_file, [*flags.gin_bindings, *_bindings_of(flags)])
    config.apply()
    try:
        trainer = Trainer(flags.root_dir)
    except InputError as error:
        raise InputError(config.locate(without_gin_trail(error))) from None
    result = trainer.run()
    mean, std = (_rounded(result[f"eval_return_{name}"]) for name in ("mean", "std"))
    print(
        f"Return {mean} +- {std} over {result['eval_episodes']} episodes, after "
        f"{result['env_steps']:,} steps in {result['wall_seconds']:.1f} s.\n"
        f"Results are in {flags.root_dir}"
    )


def without_gin_trail(error: Exception) -> str:
    """Gin appends a line for each configurable that an error passes through."""
    return re.split(r"\n+ *In call to configurable", str(error))[0].rstrip()


def _bindings_of(flags: argparse.Namespace) -> list[str]:
    given = {"load_environment.name": flags.env, "STEPS": flags.steps, "Trainer.seed": flags.seed}
    bindings = [f"{name} = {value!r}" for name, value in given.items() if value is not None]
    return bindings + ["Trainer.steps = %STEPS"] * (flags.steps is not None)


def _rounded(figure: Any) -> Any:
    return list(map(_rounded, figure)) if isinstance(figure, list) else round(figure, 2)

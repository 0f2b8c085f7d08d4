"""What programs may rely on. After adding to it, run `python -m tests.test_public_surface`."""

import argparse
import inspect

import tfa_ext
import tfa_ext.configurables
from tests.helpers import ROOT
from tfa_ext import cli
from tfa_ext._configurable import REGISTERED
from tfa_ext.config import shipped

PINNED = ROOT / "tests/data/public_surface.txt"
METHODS = {
    "Bootstrap": "__call__ baseline",
    "CompiledEnvironment": "start advance observe",
    "Objective": "loss reference errors figures on",
    "Optimizer": "build move step",
    "Outputs": "distribution log_prob value action_value greedy_action",
    "Problem": "loss kl gradients fisher_product subset reseeded read write",
    "ReverbObserver": "__call__ flush close",
    "Trainer": "run restore evaluate",
    "UpdateSchedule": "__call__ experience update counts",
}


def signature(function):
    whole = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    return str(inspect.Signature(bare))


def python_names():
    for package in (name for name in tfa_ext.__all__ if name != "InputError"):
        module = getattr(tfa_ext, package)
        for name in module.__all__:
            part = getattr(module, name)
            yield f"{package}.{name}{signature(part)}"
            for method in METHODS.get(name, "").split():
                yield f"{package}.{name}.{method}{signature(getattr(part, method))}"


def flags():
    (commands,) = (x for x in cli._parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        names = [flag for x in parser._actions for flag in x.option_strings or [x.dest.upper()]]
        yield f"tfa-ext {name} {' '.join(names)}"


def surface():
    ours = [name for name, part in REGISTERED.items() if part.__module__.startswith("tfa_ext.")]
    return [*python_names(), *flags(), *(f"@{name}" for name in sorted(ours)), *shipped.names()]


def test_the_public_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")

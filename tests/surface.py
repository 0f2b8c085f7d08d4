"""Lists what programs may rely on. After adding to that, run `python -m tests.surface`."""

import argparse
import inspect

import tfa_ext
import tfa_ext.configurables
from tests.helpers import ROOT, experience, linear, make_agent
from tfa_ext import cli, estimators, objectives
from tfa_ext._core.configurable import REGISTERED
from tfa_ext.config import shipped

PINNED = ROOT / "tests/data/public_surface.txt"
METHODS = {
    "BaseTrunk": "build __call__ copy",
    "Bootstrap": "__call__ baseline",
    "Callback": "on_start on_evaluation on_row on_end get_state set_state",
    "CompiledEnvironment": "start advance observe",
    "Evaluator": "__call__ score_of",
    "Loop": "iterate most_steps metrics restart_episodes get_state set_state",
    "Memory": "build add sample get_state set_state",
    "Network": "_build_head _head named_parts",
    "NetworkPolicy": "_choose _describe",
    "Objective": "loss reference errors metrics on",
    "Optimizer": "build move step",
    "Outputs": "distribution log_prob value action_value greedy_action extra",
    "Problem": "loss kl gradients fisher_product subset reseeded read write",
    "ReverbObserver": "__call__ flush close",
    "Trainer": "run restore evaluate score",
    "Transform": "build __call__",
    "UpdateSchedule": "__call__ experience update counts train_on",
}
ATTRIBUTES = {
    "agents.ModularAgent": "counters networks policy collect_policy",
    "agents.ModularAgent.counters": "timesteps episodes updates",
    "estimators.Bootstrap": "reads",
    "objectives.Objective": "needs needs_returns is_regularizer",
    "objectives.Outputs": "batch seed",
    "objectives.Outputs.batch": "steps state reward discount next_steps",
    "objectives.Outputs.batch.steps": "observation mask is_first action",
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


def attributes():
    """Those of `ATTRIBUTES` that real objects have."""
    given = []

    class Witness(objectives.Imitation):
        def reference(self, outputs):
            given.append(outputs)
            return ()

    agent = make_agent(network=linear(), objective=Witness())
    agent.loss(experience([0.0]))
    owners = {
        "agents.ModularAgent": agent,
        "estimators.Bootstrap": estimators.Bootstrap(),
        "objectives.Objective": objectives.Objective(),
        "objectives.Outputs": given[0],
    }
    for owner, names in ATTRIBUTES.items():
        for name in names.split():
            if hasattr(owners[owner], name):
                owners[f"{owner}.{name}"] = getattr(owners[owner], name)
                yield f"{owner}.{name}"


def commands():
    (found,) = (x for x in cli._parser()._actions if isinstance(x, argparse._SubParsersAction))
    return found.choices


def flags():
    for name, parser in commands().items():
        names = [flag for x in parser._actions for flag in x.option_strings or [x.dest.upper()]]
        yield f"tfa-ext {name} {' '.join(names)}"


def surface():
    ours = [name for name, part in REGISTERED.items() if part.__module__.startswith("tfa_ext.")]
    gin_names = [f"@{name}" for name in sorted(ours)]
    return [*python_names(), *attributes(), *flags(), *gin_names, *shipped.names()]


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")

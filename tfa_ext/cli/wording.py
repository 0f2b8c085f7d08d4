"""What `train` and `evaluate` say of a policy."""

from collections.abc import Sequence
from typing import Any

from tfa_ext._core.numbers import shown


def of_result(result: dict[str, Any], root_dir: str) -> str:
    names = result.get("objectives", ())
    mean = _named(result["eval_return_mean"], names)
    lines = [f"Network {name}: {text}" for name, text in result.get("networks", {}).items()]
    if result.get("stop_reason", "steps") != "steps":
        lines.append(f"Stopped by {result['stop_reason']}.")
    key, unit = ("env_steps", "step") if result["env_steps"] else ("updates", "update")
    if result.get(f"best_{key}") not in (None, result[key]):
        best = _named(result["best_eval_return_mean"], names)
        if "best_limits" in result:
            best += ", within" if all(x["holds"] for x in result["best_limits"]) else ", beyond"
            best += " its limits"
        lines.append(
            f"The best policy, from {unit} {result[f'best_{key}']:,}, has a return of {best}."
        )
    if "points" in result:
        lines.append(f"It takes {result['points']:.1%} of the points against its fixed opponents.")
    if "exploitability" in result:
        lines.append(f"Exploitability {shown(result['exploitability'])}.")
    spread = "" if names else f" (deviation {shown(result['eval_return_std'])})"
    score = f"Return {mean}{spread} over {result['eval_episodes']} episodes"
    if (share := result.get("eval_uncovered_share")) is not None:
        from tfa_ext.data import estimates

        score = f"Fitted Q evaluation puts the return at {mean}"
        lines += [estimates.uncovered(share)] * (share > estimates.MOST_UNCOVERED)
    if "gain" in result:
        from tfa_ext.tables.judging import Gain

        lines, score = [str(Gain(result["gain"]))], "Training ended"
    lines.append(f"{score}, after {result[key]:,} {unit}s in {result['wall_seconds']:.1f} s.")
    lines += of_limits(result.get("limits", ()))
    if result.get("within_limits") is False:
        is_clear = any(x["is_clear"] and not x["holds"] for x in result["limits"])
        doubt = ", though by less than the noise: `evaluate` with more --episodes can tell"
        lines.append(f"The run ended BEYOND its limits{'' if is_clear else doubt}.")
    return "\n".join([*lines, f"Results are in {root_dir}"])


def of_evaluation(trainer: Any, returns: Any) -> str:
    from tfa_ext._core.intervals import half_interval

    utility, evaluator = trainer.agent.scalarizer, trainer.evaluator
    halves = half_interval(returns).tolist() if evaluator.are_episodes_independent else None
    line = f"Return {_named(returns.mean(0).tolist(), utility.names if utility else (), halves)}"
    line += f" over {len(returns)} episodes{' (95% interval of the mean)' * (halves is not None)}."
    limits = trainer.limits(returns)
    return "\n".join(filter(None, [line, *of_limits(limits), evaluator.summary()]))


def of_limits(limits: Sequence[dict[str, Any]]) -> list[str]:
    if not limits:
        return []
    from tfa_ext._core import constraints

    return list(map(constraints.sentence, limits))


def _named(means: Any, names: Sequence[str], halves: Any = None) -> str:
    if not names:
        return shown(means) + ("" if halves is None else f" ± {shown(halves)}")
    each = zip(names, means, halves or [None] * len(names))
    return "[" + ", ".join(f"{name} {_named(mean, (), half)}" for name, mean, half in each) + "]"

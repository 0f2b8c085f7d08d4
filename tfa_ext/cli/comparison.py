"""A table of runs: the settings in which they differ, beside their scores."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core import constraints, intervals
from tfa_ext._core.numbers import aligned, is_beyond_limits, shown
from tfa_ext._files import filesystem, output_files
from tfa_ext.runs import results

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"-?\d+\.?\d*(e[-+]?\d+)?")
_SCORES = (
    r"unfinished|iqm\w*|p_best|score|env_steps|updates|(return|interval|limit)(/.*)?"
    r"|(best_)?eval_\w+"
)
_ROLES = {"trial": "trial", "winner": "winner, on fresh seeds", None: ""}


def table(folders: Sequence[str | Path]) -> list[dict[str, Any]]:
    """A row for each group of seeds, the best first, and a sweep's pruned trials last.

    `interval` is half the 95% one of the mean.
    """
    groups = results.grouped_by_settings(results.find_runs(folders))
    finished = [[x for x in map(results.read_result, runs) if x] for runs in groups]
    settings = [results.read_settings(runs[0]) for runs in groups]
    keys = sorted({key for each in settings for key in each})
    keys = [key for key in keys if len({each.get(key) for each in settings}) > 1]
    roles = list(map(_role, groups, finished))
    rows = [
        {
            "run": _name(runs),
            **({"sweep": role} if any(roles) else {}),
            **{key: each.get(key, "") for key in keys},
            **_scores(done, len(runs)),
        }
        for runs, done, each, role in zip(groups, finished, settings, roles)
    ]
    _add_statistics(rows, list(map(_seeds_scores, finished)))
    columns = dict.fromkeys(key for row in rows for key in row)
    columns = dict.fromkeys(sorted(columns, key=lambda key: key.startswith("limit/")))
    first = next((key for key in columns if key.startswith("return")), "")
    first = "score" if all("score" in row or first not in row for row in rows) else first
    rows.sort(key=lambda row: -row.get(first, -np.inf))
    rows.sort(
        key=lambda row: (row.get("sweep") == results.PRUNED, is_beyond_limits(row.get("score", 0)))
    )
    if all(row.get("score") in (None, row.get("return")) for row in rows):
        columns.pop("score", None)
    return [{key: row.get(key, "") for key in columns} for row in rows]


def as_text(rows: list[dict[str, Any]]) -> str:
    keys = [key for key in rows[0] if "/" not in key or any(row[key] != "" for row in rows)]
    cells = [keys, *([row[key] for key in keys] for row in rows)]
    return aligned([list(map(_cell_text, line)) for line in cells])


def write_csv(rows: list[dict[str, Any]], path: str) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe, which keeps it text."""

    def cell(value: Any, may_be_number: bool) -> Any:
        is_number = not isinstance(value, str) or (may_be_number and _NUMBER.fullmatch(value))
        return f"'{value}" if not is_number and _FORMULA.match(value) else value

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(cell(key, False) for key in rows[0])
    writer.writerows([cell(x, key != "run") for key, x in row.items()] for row in rows)
    output_files.write(
        Path(path), output_files.Kind("table of runs", _is_table), text.getvalue().encode()
    )


def _is_table(content: bytes) -> bool:
    """Whether it has the columns that `write_csv` gives, and no others, and its line ends."""
    line = content.partition(b"\r\n")[0][: 2**16].decode(errors="replace")
    settings, _, scores = line.partition(",seeds,")
    return (
        settings.partition(",")[0] == "run"
        and all(re.fullmatch(_SCORES, name.strip('"')) for name in scores.split(","))
        and (scores == "unfinished" or "interval" in scores)
    )


def _seeds_scores(finished: list[dict[str, Any]]) -> np.ndarray:
    scores = (result.get("score", result["eval_return_mean"]) for result in finished)
    return np.array([score for score in scores if isinstance(score, int | float)], float)


def _add_statistics(rows: list[dict[str, Any]], scores: list[np.ndarray]) -> None:
    """For the rows with three seeds or more. `p_best` is of the one with the highest mean."""
    pairs = [(row, each) for row, each in zip(rows, scores) if len(each) >= 3]
    best = max((each for _, each in pairs), key=np.mean, default=None)
    for row, each in pairs:
        row |= dict(zip(("iqm", "iqm_low", "iqm_high"), intervals.interquartile_mean(each)))
        if best is not None and best is not each:
            row["p_best"] = intervals.probability_of_improvement(best, each)


def _role(runs: list[Path], finished: list[dict[str, Any]]) -> str:
    reasons = [result.get("stop_reason") for result in finished]
    return results.PRUNED if results.PRUNED in reasons else _ROLES[results.role_of(runs[0])]


def _name(runs: list[Path]) -> str:
    names = list(map(filesystem.printable, runs))
    shared = os.path.commonprefix(names)  # noqa: RUF071 - by character, so as to give "seed_*".
    return shared if len(names) == 1 else f"{shared}*"


def _scores(finished: list[dict[str, Any]], count: int) -> dict[str, Any]:
    """Of the final policies. An unfinished run is counted, and left out of the scores."""
    row: dict[str, Any] = {"seeds": len(finished)}
    row |= {"unfinished": count - len(finished)} if len(finished) < count else {}
    if not finished:
        return row
    unit = "env_steps" if finished[0]["env_steps"] else "updates"
    row[unit] = round(np.mean([result[unit] for result in finished]))
    returns = np.array([np.ravel(result["eval_return_mean"]) for result in finished], float)
    suffixes = [f"/{name}" for name in finished[0].get("objectives", ())] or [""]
    for suffix, column in zip(suffixes, returns.T):
        row[f"return{suffix}"] = float(column.mean())
        row[f"interval{suffix}"] = float(intervals.half_interval(column)) if finished[1:] else ""
    for entries in zip(*(result.get("limits", ()) for result in finished)):
        row[f"limit/{constraints.title(entries[0])}"] = constraints.over_seeds(entries)
    for key in ("score", "best_eval_return_mean", "eval_success_rate"):
        if all(isinstance(result.get(key), float) for result in finished):
            row[key] = float(np.mean([result[key] for result in finished]))
    return row


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return shown(value)
    return str(value) if str(value).isprintable() else ascii(value)

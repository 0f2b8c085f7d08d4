"""How a report prints a number."""

from typing import Any

BEYOND_LIMITS = -1e30  # The score of a policy that breaks a limit is this, or lower.


def is_beyond_limits(score: float) -> bool:
    """Also true of a mean over seeds, of which one was."""
    return -float("inf") < score < BEYOND_LIMITS / 1e4


def shown(number: Any) -> str:
    if isinstance(number, list):
        return f"[{', '.join(map(shown, number))}]"
    if number is None:
        return "not finite"
    if is_beyond_limits(number):
        return "beyond limits"
    return f"{number:.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

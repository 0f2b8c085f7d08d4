"""How the command prints a number."""

from typing import Any


def shown(number: Any) -> str:
    if isinstance(number, list):
        return f"[{', '.join(map(shown, number))}]"
    if number is None:
        return "not finite"
    return f"{number:.0f}" if abs(number) >= 1000 else f"{number:.4g}"

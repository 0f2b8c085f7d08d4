"""What `--vary` says of a binding."""

import math
import re
import tokenize
from typing import Any, NamedTuple

from tfa_ext._core.errors import InputError, require
from tfa_ext.config import bindings

_RANGE = re.compile(r"(uniform|log|int|logint)\s*\(([^,()]+),([^,()]+)\)")
_FORMS = "NAME=[a, b, ...], or NAME=uniform(low, high), log(...), int(...) or logint(...)"


class Dimension(NamedTuple):
    """`values` are the choices as gin text, or else the two ends of a range."""

    name: str
    kind: str
    values: list[Any]

    @classmethod
    def parse(cls, text: str) -> "Dimension":
        name, _, written = (part.strip() for part in text.partition("="))
        found = _RANGE.fullmatch(written)
        try:
            ends = f"[{found[2]}, {found[3]}]" if found else written
            (binding,) = bindings.statements(f"{name} = {ends}")
            require(isinstance(binding.value, list) and binding.value, "")
        except (SyntaxError, TypeError, ValueError, AttributeError, tokenize.TokenError):
            raise InputError(f"Cannot read --vary {text!r}. Write {_FORMS}.") from None
        if not found:
            return cls(name, "choice", list(dict.fromkeys(map(bindings.as_text, binding.value))))
        kind, (low, high) = found[1], binding.value
        is_range = all(type(x) in (int, float) and math.isfinite(x) for x in (low, high))
        require(is_range and low < high, f"--vary {text!r} needs two numbers, the lower first.")
        require(low > 0 or "log" not in kind, f"--vary {text!r} needs numbers above 0.")
        require(
            "int" not in kind or low % 1 == high % 1 == 0, f"--vary {text!r} needs whole numbers."
        )
        return cls(name, kind, [low, high])

    def example(self) -> str:
        return f"{self.name} = {self.values[0]}"

    @property
    def size(self) -> float:
        """How many values it has."""
        if self.kind == "choice":
            return len(self.values)
        return self.values[1] - self.values[0] + 1 if "int" in self.kind else math.inf

    def distribution(self) -> Any:
        from optuna import distributions

        if self.kind == "choice":
            return distributions.CategoricalDistribution(self.values)
        low, high = self.values
        if "int" in self.kind:
            return distributions.IntDistribution(int(low), int(high), log="log" in self.kind)
        return distributions.FloatDistribution(low, high, log="log" in self.kind)

    def binding(self, trial: Any) -> str:
        """With the value that an Optuna trial has for it, which is drawn the first time."""
        if self.kind == "choice":
            value = trial.suggest_categorical(self.name, self.values)
        elif "int" in self.kind:
            value = trial.suggest_int(self.name, *map(int, self.values), log="log" in self.kind)
        else:
            value = trial.suggest_float(self.name, *self.values, log="log" in self.kind)
        return f"{self.name} = {value}"

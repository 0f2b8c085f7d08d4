"""What tfa_ext lets gin bind."""

import inspect
from collections.abc import Sequence

from tfa_ext._core.configurable import REGISTERED
from tfa_ext._core.errors import require, suggestion

_GIVEN_BY_CALLERS = ("time_step_spec", "action_spec", "context")


def describe(names: Sequence[str]) -> str:
    """Each argument as a binding with its default. One name also gets its whole docstring."""
    names = sorted(REGISTERED) if list(names) == ["all"] else names
    blocks = []
    for name in names:
        require(name in REGISTERED, f"Nothing is called '{name}'.{suggestion(name, REGISTERED)}")
        about = (inspect.getdoc(REGISTERED[name]) or "").splitlines()
        lines = [f"# {line}".rstrip() for line in (about[:1] if names[1:] else about)]
        for key, parameter in inspect.signature(REGISTERED[name]).parameters.items():
            default = "..." if parameter.default is parameter.empty else repr(parameter.default)
            lines += [] if key in _GIVEN_BY_CALLERS else [f"{name}.{key} = {default}"]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)

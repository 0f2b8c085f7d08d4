"""A page is a list of sections, in one file that uses no network. All text is escaped."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfa_ext._core.errors import require_extra
from tfa_ext._files import output_files

_KIND = output_files.marked("report")


class Table(NamedTuple):
    """The first row is its header."""

    rows: Sequence[Sequence[str]]


class Picture(NamedTuple):
    description: str
    address: str

    @classmethod
    def of(cls, description: str, figure: Any) -> "Picture":
        """From a Matplotlib figure."""
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
        encoded = base64.b64encode(content.getvalue()).decode()
        return cls(description, f"data:image/svg+xml;base64,{encoded}")


class Branch(NamedTuple):
    text: str
    children: Sequence["Branch"] = ()


class Outline(NamedTuple):
    branches: Sequence[Branch]


class Section(NamedTuple):
    title: str
    blocks: Sequence[str | Table | Picture | Outline]


def require_writable(path: Path) -> None:
    require_extra("explain", "A report", "jinja2", "sklearn")
    output_files.require_writable(path, _KIND)


def write(path: Path, title: str, sections: Sequence[Section]) -> None:
    import jinja2

    text = Path(__file__).with_name("page.html").read_text("utf-8")
    template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = template.render(title=title, sections=sections, mark=output_files.mark_of(_KIND))
    output_files.write(path, _KIND, page.encode())

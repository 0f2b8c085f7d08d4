"""Runs the snippets of the README and the manual, in order, in one empty folder."""

import re
import shlex

import pytest

from tests.helpers import ROOT, run

PAGES = ["README.md", *(f"docs/{name}.md" for name in ("environments", "deployment"))]
PAGES += sorted({f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} - set(PAGES))


def text_of(page):
    return (ROOT / page).read_text("utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", text_of(page))
    assert not [name for name in targets if not ((ROOT / page).parent / name).exists()]


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_snippets_run(tmp_path):
    """`console` blocks install the package or need a cluster, so they are left out."""
    text, commands = "\n".join(map(text_of, PAGES)), 0
    for kind, code in re.findall(r"(?ms)^```(python|gin|sh)\n(.*?)^```", text):
        if name := re.match(r"# (\w+\.(py|gin))\n", code):
            (tmp_path / name[1]).write_text(code)
        elif kind == "python":
            run("-c", code, cwd=tmp_path)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line)
                assert program == "tfa-ext"
                run("-m", "tfa_ext", *arguments, cwd=tmp_path)
                commands += 1
    assert commands > 5

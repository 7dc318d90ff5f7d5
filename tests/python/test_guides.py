"""The guides' shell commands, as they are printed, and the manual's links."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def run(script, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True)


def test_a_first_run(tmp_path):
    (tmp_path / "demo").symlink_to(ROOT / "demo")
    _install, *steps = blocks("first-run.md", "sh")
    run("".join(steps), tmp_path)
    assert json.loads((tmp_path / "results/first/summary.json").read_text())["acceptance_length"] > 2


def test_comparing_drafters(tmp_path):
    for name, folder in {"TARGET": "target", "OLD": "drafter", "NEW": "drafter"}.items():
        subprocess.run(["cp", "-r", ROOT / "demo" / folder, tmp_path / name], check=True)
    (tmp_path / "prompts.jsonl").symlink_to(ROOT / "demo/prompts.jsonl")
    run("".join(block for block in blocks("evaluating.md", "sh") if "TARGET" in block), tmp_path)
    for results in ("compared", "replayed"):
        assert json.loads((tmp_path / results / "sweep.json").read_text())["points"][1]["difference"] == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

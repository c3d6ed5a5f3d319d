"""The docs' examples run as they are written."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import keepworth

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S))


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_readme_snippet(tmp_path):
    printed = run([sys.executable, "-c", blocks("README.md", "python")], tmp_path)
    assert re.search("sesame(.|\n)*Confirm the delivery address", printed)


def test_the_lessons_page(tmp_path):
    assert "alice t-9" in run([sys.executable, "-c", blocks("docs/lessons.md", "python")], tmp_path)


def test_the_langgraph_store_of_the_integrations_page(tmp_path):
    (snippet,) = re.findall(
        r"import keepworth\nfrom keepworth.integ.*", blocks("docs/integrations.md", "python"), re.S
    )
    assert run([sys.executable, "-c", snippet], tmp_path).count("I love pizza.") == 2


def test_the_quickstart(tmp_path):
    printed = run([sys.executable, "-c", blocks("docs/quickstart.md", "python")], tmp_path)
    assert "Pro plan" in printed
    assert "1.0 1 [" in printed
    assert "beehives" in run(["bash", "-ec", blocks("docs/quickstart.md", "sh")], tmp_path)


def test_the_security_page(tmp_path):
    assert "Restored" in run(["bash", "-ec", blocks("docs/security.md", "sh")], tmp_path)


def test_the_example_events(tmp_path):
    lines = blocks("docs/concepts.md", "json").encode().splitlines()
    with keepworth.connect(tmp_path) as kw:
        assert kw.transport.send(lines, None).accepted == 4


def test_the_readmes_make_commands_exist():
    targets = re.findall(r"^(?:\$ )?make (\w+)", (ROOT / "README.md").read_text(), re.M)
    assert {"demo", "test"} <= set(targets)
    run(["make", "--dry-run", *targets], ROOT)


def test_the_reference_and_schemas_match_the_code():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["generated"]().items():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]

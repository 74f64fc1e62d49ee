"""The manual's examples run, the tutorial prints what it shows, and links lead somewhere."""

import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedps_experiments.cli import app
from tests.public_data import HOSPITALS, path_of

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES += ROOT.glob("paper_figures/*.md")
# The Python examples in the manual of commit b256ae3, by page.
RELEASED = json.loads((ROOT / "tests/fixtures/manual-b256ae3.json").read_text("utf-8"))
# The changelog's upgrade steps, as they apply to those: by page, the old text and the new.
UPGRADES = {
    # KMeans needs consent.
    "models.md": [("np.split(y, 3))", "np.split(y, 3), allow_row_disclosure=True)")],
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def upgraded(page):
    examples = RELEASED[page]
    for old, new in UPGRADES.get(page, ()):
        assert any(old in example for example in examples)
        examples = [example.replace(old, new) for example in examples]
    return examples


def scripts():
    today = {p.name: [text for kind, text in blocks(p) if kind == "python"] for p in PAGES}
    del today[TUTORIAL.name]
    for name, examples in today.items():
        if examples:
            yield pytest.param(examples, id=name)
    for name in RELEASED:
        examples = upgraded(name)
        # A page that still opens with these examples has just been run.
        if examples != today.get(name, [])[: len(examples)]:
            yield pytest.param(examples, id=f"released-{name}")


@pytest.fixture(scope="module")
def run_script():
    """A process for each script, because examples register estimators and queries for good."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    command = [sys.executable, "-X", "utf8", "-P", ROOT / "tests/script_runner.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as runner:

        def run(text, folder):
            script = folder / "example.py"
            script.write_text(text, "utf-8")
            print(script, file=runner.stdin, flush=True)
            status = int(runner.stdout.readline())
            return status, script.with_suffix(".log").read_text("utf-8")

        yield run


@pytest.mark.slow
@pytest.mark.parametrize("examples", list(scripts()))
def test_the_examples_run(examples, run_script, tmp_path):
    status, output = run_script("\n".join(examples), tmp_path)
    assert status == 0, output


@pytest.mark.slow
def test_each_script_starts_without_fedps_and_can_fail(run_script, tmp_path):
    script = "import sys; print({'fedps', 'privacy'} & set(sys.modules)); import fedps; fedps.typo"
    for _ in range(2):
        status, output = run_script(script, tmp_path)
        assert status == 1 and "set()" in output and "AttributeError" in output


def assert_shows(shown, printed):
    """Spacing may differ, and `...` stands for any text."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.fullmatch(pattern, " ".join(printed.split())), printed


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for hospital in HOSPITALS:
        shutil.copy(path_of(f"processed.{hospital}.data"), tmp_path)
    names, remaining = {}, iter(blocks(TUTORIAL))
    for kind, text in remaining:
        if kind == "python":
            exec(text, names)
            assert_shows(next(remaining)[1], capsys.readouterr().out)
        elif kind == "toml":
            with open("recipe.toml", "a", encoding="utf-8") as recipe:
                recipe.write(text)
        else:
            assert text.startswith("$ fedps ")
            for command, shown in (part.split("\n", 1) for part in text.split("$ fedps ")[1:]):
                result = CliRunner().invoke(app, shlex.split(command))
                assert result.exit_code == 0, result.output
                assert_shows(shown, result.output)
    assert {"report.html", "fitted.json", "model.json"} <= {p.name for p in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "module", ["fedps", "privacy", "privacy.testing", "fedps.csvfiles", "fedps.transcripts"]
)
def test_the_reference_lists_every_export(module):
    lines = (ROOT / "docs/api.md").read_text("utf-8").splitlines()
    (row,) = (line for line in lines if line.startswith(f"| `{module}` |"))
    listed = re.findall(r"`(\w+)`", row)
    assert set(importlib.import_module(module).__all__) <= set(listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

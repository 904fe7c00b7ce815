"""The examples in docstrings, in the README and in ``docs/`` run."""

import doctest
import importlib
import pkgutil
import re
import runpy

import pytest

import autograd_gpu as torch
from support.machine import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for found in pkgutil.walk_packages(torch.__path__, "autograd_gpu."):
        module = importlib.import_module(found.name)
        for example in doctest.DocTestFinder().find(module, extraglobs=names):
            runner.run(example)
    assert runner.tries > 50
    assert not runner.failures


@pytest.mark.cuda
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_code_blocks(page, tmp_path, monkeypatch):
    """They run in order and in one namespace, and check themselves with assertions."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "page"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], page, "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for name, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not section or section in anchors(target), f"{name}#{section}"


def test_the_reference_is_up_to_date_and_complete():
    """If this fails, run ``make reference``."""
    maker = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    for page, namespaces in maker["PAGES"].items():
        assert (ROOT / f"docs/reference/{page}.md").read_text("utf-8") == maker["render"](page)
        for namespace in namespaces:
            members = maker["public_members"](namespace).items()
            assert not [name for name, value in members if callable(value) and not value.__doc__]

"""The docs' Python examples run, and their links resolve."""

import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]

FENCE = re.compile(r"^(?P<indent> *)```(?P<language>[^\n`]*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(
    r"\]\(<?([^)\s>]+)>?(?: \"[^\"]*\")?\)|^\[[^\]]+\]: +(\S+)|<img [^>]*src=\"([^\"]+)\"", re.M
)


def python_of(page):
    """The page's Python blocks, each line where it is in the page, so that a traceback points there."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        if block["language"].strip() == "python":
            lines = [line.removeprefix(block["indent"]) for line in block["code"].split("\n")]
            yield "\n" * text.count("\n", 0, block.start("code")) + "\n".join(lines)


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    anchors = set()
    for heading in re.findall(r"^#+ +(.+)$", prose_of(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        anchors.add(next(a for n in range(100) if (a := f"{slug}-{n}" if n else slug) not in anchors))
    return anchors


def broken_links(page):
    for groups in LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(page))):
        link = "".join(groups)
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            yield link


def run_page(page, monkeypatch):
    # A real module, because pydantic and dataclasses look up annotations in sys.modules.
    module = ModuleType(f"docs_{page.stem.replace('-', '_')}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for source in python_of(page):
        exec(compile(source, page, "exec"), vars(module))
    return module


def defined_tests(page):
    return [name for code in python_of(page) for name in re.findall(r"^def (test_\w+)", code, re.MULTILINE)]


@pytest.mark.parametrize(
    ("page", "test"),
    [
        pytest.param(page, test, id=f"{page.name}-{test}" if test else page.name)
        for page in PAGES
        if any(python_of(page))
        for test in defined_tests(page) or [None]
    ],
)
def test_the_python_of_a_page_runs(page, test, request, monkeypatch):
    module = run_page(page, monkeypatch)
    if test:
        function = getattr(module, test)
        # The `system` fixture looks for the App in the test's markers, then in its module.
        for mark in getattr(function, "pytestmark", []):
            request.node.add_marker(getattr(pytest.mark, mark.name).with_args(*mark.args, **mark.kwargs))
        monkeypatch.setattr(request.module, "app", getattr(module, "app", None), raising=False)
        function(**{name: request.getfixturevalue(name) for name in inspect.signature(function).parameters})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_link_to_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `run` waits\n[a](#a-run-waits) [b](page.md#gone) [c](gone.md) `[d](code)`\n")
    assert list(broken_links(page)) == ["page.md#gone", "gone.md"]

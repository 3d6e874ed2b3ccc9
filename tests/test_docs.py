"""The README, the docs and the notebooks: examples run, links resolve and api.md is current."""

import os
import re
import subprocess
import sysconfig

import nbclient
import nbformat
import pytest

from docs.generate_api import API_PAGE, build_api_page
from tests.studies import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def iter_code_blocks(page, language):
    """Yield each block's code, padded so that its line numbers are those of `page`."""
    text = page.read_text(encoding="utf-8")
    for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, match.start(1)) + match[1]


def list_commands(page):
    lines = "".join(iter_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("netstrata ")]


def read_prose(path):
    """Read the Markdown of a page or a notebook, without its code blocks."""
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, as_version=4).cells
        return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8"))


def list_anchors(page):
    """List the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_valid_link(page, link):
    relative_path, _, anchor = link.partition("#")
    target = page.parent / relative_path if relative_path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def get_file_name(path):
    return path.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_code_blocks(page, "python"))], ids=get_file_name
)
def test_python_blocks(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {"__name__": "__main__"}
    for code in iter_code_blocks(page, "python"):
        exec(compile(code, page, "exec"), namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page)], ids=get_file_name)
def test_commands(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    for command in list_commands(page):
        process = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert process.returncode == 0, f"{command}\n{process.stderr}"
        # A pipeline's exit code is only that of its last command.
        assert not re.search("^(Error|Traceback)", process.stderr, re.MULTILINE), process.stderr


@pytest.mark.parametrize("path", NOTEBOOKS, ids=get_file_name)
def test_notebooks(path):
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": path.parent}}
    nbclient.NotebookClient(notebook, timeout=600, resources=resources).execute()


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=get_file_name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub("`[^`]*`", "", read_prose(page)))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_api_page_is_current():
    expected = build_api_page()
    assert API_PAGE.read_text(encoding="utf-8") == expected, "Run `python docs/generate_api.py`."

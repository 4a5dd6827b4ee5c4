"""The examples in the README, the docs and the notebooks run, and the API page is complete."""

import inspect
import os
import re

import matplotlib
import pytest
from cases import ROOT

import jaxpg as pg

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def with_examples():
    for page in filter(examples, PAGES):
        runs_long = page.name == "README.md"
        yield pytest.param(page, id=page.name, marks=[pytest.mark.optimised] if runs_long else [])


@pytest.mark.parametrize("page", [*with_examples()])
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "__main__"})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_public_name_is_in_the_manual_as_code():
    """A name counts only inside backticks or an example, so "mean" in a sentence does not."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.DOTALL))
    quoted = {*re.findall(r"(?<![\w\"'])\w+(?=[(`.])", code)}
    modules = pg, pg.envs, pg.plot, pg.stats, pg.theory
    assert not {name for module in modules for name in module.__all__} - quoted


def test_public_functions_document_their_arguments_and_results():
    lacking = []
    for module in (pg, pg.envs, pg.plot, pg.stats, pg.theory):
        for name in module.__all__:
            function = inspect.unwrap(getattr(module, name))
            if inspect.isfunction(function):
                signature, text = inspect.signature(function), inspect.getdoc(function)
                needed = {"Args:"} if signature.parameters else set()
                needed |= set() if signature.return_annotation is None else {"Returns:"}
                lacking += [f"{name} lacks {part}" for part in needed if part not in text]
    assert not lacking


def notebooks():
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        compiles_long = path.stem[0] in "234"
        yield pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if compiles_long else [])


@pytest.mark.parametrize("path", [*notebooks()])
def test_a_notebook_runs_at_a_small_size_and_draws(path, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(path, 4)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"JAXPG_SCALE": str(1 / 128)})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    plotting = sum(
        cell.cell_type == "code" and "pg.plot." in cell.source for cell in notebook.cells
    )
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= plotting > 0

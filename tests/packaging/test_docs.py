"""The examples in the docstrings, in `--help` and in the manual run, and the manual is complete."""

import ast
import doctest
import inspect
import io
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
import typer

import ppcrs
from docs import write_api
from ppcrs.cli import app
from tests.helpers import ROOT, extract_code_blocks, mark_slow_except, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
ROOT_COMMAND = typer.main.get_command(app)


@pytest.mark.slow
def test_docstring_examples_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [module.name for module in pkgutil.walk_packages(ppcrs.__path__, "ppcrs.")]
    results = [doctest.testmod(import_module(name)) for name in names if "__main__" not in name]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 0


def test_public_names_have_examples_and_public_methods_have_docstrings():
    for _, name, value in write_api.iter_public_names():
        if callable(value):
            assert ">>>" in write_api.parse_sections(value).get("Examples", ""), name
        if inspect.isclass(value):
            for member_name, member in write_api.get_public_members(value).items():
                assert inspect.getdoc(member) or not callable(member), f"{name}.{member_name}"


def test_api_page_matches_docstrings():
    actual = write_api.PAGE_PATH.read_text(encoding="utf-8")
    assert actual == write_api.render_page(), "docs/api.md is out of date: run `make docs`"


def test_every_lazy_export_has_matching_static_import():
    tree = ast.parse(inspect.getsource(ppcrs))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    module_of_name = {alias.name: node.module for node in imports for alias in node.names}
    for name in [*ppcrs.__all__, "dask"]:
        assert getattr(ppcrs, name) is getattr(import_module(module_of_name[name]), name)


@pytest.mark.parametrize(
    "page", mark_slow_except(PAGES, ROOT / "README.md"), ids=lambda page: page.name
)
def test_python_examples_in_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(extract_code_blocks(page, "python")), {})


def extract_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in extract_anchors(target), link


def test_readme_links_to_every_manual_page():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    linked_names = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", text, re.MULTILINE)
    assert set(linked_names) == {page.name for page in ROOT.glob("docs/*.md")}


def test_manual_documents_every_command_and_option():
    commands_page, tables_page = (
        (ROOT / "docs" / name).read_text(encoding="utf-8")
        for name in ("command-line.md", "tables.md")
    )
    sections = dict(re.findall(r"^## `?(.*?)`?\n((?:(?!## ).*\n)*)", commands_page, re.MULTILINE))
    for name, command in ROOT_COMMAND.commands.items():
        text = sections[name] + sections["Common options"] + tables_page
        flags = {flag for param in command.params for flag in param.opts + param.secondary_opts}
        for flag in flags:
            assert not flag.startswith("-") or re.search(f"`{flag}[` ]", text), f"{name} {flag}"
        assert set(re.findall(r"^\| `(-[\w-]+)", sections[name], re.MULTILINE)) <= flags


def extract_shell_lines(page):
    """Return the lines of the `sh` code blocks of `page`, without comments."""
    lines = "".join(extract_code_blocks(page, "sh")).splitlines()
    return [line.partition("#")[0].strip() for line in lines]


def collect_shell_examples():
    """Return one test case with the shell lines of each page, and one for `--help`.

    The latter omits lines that a page has, except `ppcrs fit`, whose output later lines need.
    """
    scripts = {page.name: extract_shell_lines(page) for page in PAGES}
    help_text = "\n".join(
        command.help for command in [ROOT_COMMAND, *ROOT_COMMAND.commands.values()]
    )
    page_lines = {line for lines in scripts.values() for line in lines}
    scripts["--help"] = [
        line
        for line in re.findall(r"^ +((?:cat .*)?ppcrs .*)", help_text, re.MULTILINE)
        if line not in page_lines or line.startswith("ppcrs fit")
    ]
    return [pytest.param(lines, id=name) for name, lines in scripts.items() if lines]


@pytest.fixture
def example_files(tmp_path):
    """Write the input files that the shell examples read."""
    X, y = ppcrs.datasets.load("iris", as_frame=True)
    X.assign(species=y).to_csv(tmp_path / "plants.csv", index=False)
    X.assign(species=y, note="wild").to_excel(tmp_path / "plants.xlsx", index=False)
    for name in ("new.csv", "new.csv.gz"):
        X.to_csv(tmp_path / name, index=False)


@pytest.mark.slow
@pytest.mark.usefixtures("example_files", "bundled_datasets_only")
@pytest.mark.parametrize("lines", collect_shell_examples())
def test_shell_examples_run(lines, run_cli, monkeypatch):
    """`make` and `pip install` lines are not executed here. CI and test_wheel.py execute them."""
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in lines:
        match line.split():
            case ["make", target, *_]:
                assert target in targets
            case ["pip", "install", *_]:
                pass
            case ["cat", name, "|", "ppcrs", *arguments]:
                stdin_buffer = io.BufferedReader(io.BytesIO(Path(name).read_bytes()))
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stdin_buffer))
                assert run_cli(" ".join(arguments)).out
            case ["ppcrs", *arguments]:
                run_cli(" ".join(arguments).replace("compare digits", "compare iris"))
            case _:
                pytest.fail(f"unsupported shell example: {line!r}")


def run_example(name, *arguments):
    script = ROOT / "examples" / name
    return run_python(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", *arguments
    )


@pytest.mark.slow
def test_demo_reports_accuracy_and_model_size():
    assert re.search(r"ppcrs, from its file +9\d\.\d% +[1-4],\d{3} ", run_example("demo.py"))


@pytest.mark.slow
def test_reducer_guide_images_can_be_generated_and_cover_every_reducer(tmp_path):
    run_example("draw_reducers.py", tmp_path)
    image_names = {path.name for path in tmp_path.iterdir()}
    guide = (ROOT / "docs/reducers.md").read_text(encoding="utf-8")
    assert image_names == set(re.findall(r"\(pictures/(.*?)\)", guide))
    for name in ppcrs.editing.__all__ + ppcrs.condensing.__all__:
        assert f".{name}(" in (ROOT / "examples/draw_reducers.py").read_text(encoding="utf-8")
        assert f"`{name}`" in guide

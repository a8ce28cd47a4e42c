"""The manual's examples run as they are printed, and what it names exists.

docs/contributing.md says how to write an example.
"""

import contextlib
import functools
import importlib
import inspect
import re
import runpy
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import jtvm as jt
from jtvm.settings import Flags
from scripts import reference
from tests.cuda.machine import working_cuda

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*.md"))]


@functools.cache
def blocks_of(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def spans_of(path, kind):
    return [span for b in blocks_of(path) for span in b.children or () if span.type == kind]


def programs():
    """A page's examples are one program, except for those that need something."""
    for page in PAGES:
        blocks, plain = blocks_of(ROOT / page), []
        for before, block in zip([None, *blocks], blocks, strict=False):
            if block.type == "fence" and block.info in ("python", "py"):
                if need := re.match(r"<!-- needs (.*) -->", before.content):
                    yield pytest.param(block.content, need[1], id=f"{page}:{block.map[0] + 1}")
                else:
                    plain.append(block.content)
        if plain:
            yield pytest.param("\n".join(plain), None, id=page)


def having(need):
    assert need in (None, "a C++ compiler", "a GPU")
    if need == "a C++ compiler" and not shutil.which("c++"):
        pytest.skip(f"it needs {need}")
    return working_cuda() if need == "a GPU" else contextlib.nullcontext()


@pytest.mark.parametrize(("program", "need"), list(programs()))
@pytest.mark.usefixtures("nothing_pending")
def test_examples_run_and_print_what_they_say(program, need, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text(program, encoding="utf-8")
    with having(need), jt.flag_scope(symbolic_shapes=1, use_cuda=0):
        runpy.run_path(str(script), run_name="__main__")
    printed = iter(capsys.readouterr().out.splitlines())
    for line in re.findall(r"# prints (.*)", program):
        assert line in printed


def anchors_of(path):
    """As GitHub makes them of the headings."""
    blocks = blocks_of(path)
    for number, block in enumerate(blocks):
        if block.type == "heading_open":
            text = "".join(span.content for span in blocks[number + 1].children)
            yield re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")


def links_of(path):
    """The file and the anchor of each link within the repository."""
    targets = [span.attrs["href"] for span in spans_of(path, "link_open")]
    targets += [span.attrs["src"] for span in spans_of(path, "image")]
    for target in targets:
        name, _, anchor = target.partition("#")
        if "://" not in name:
            yield (path.parent / name).resolve() if name else path, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links_of(ROOT / page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links_of(ROOT / "README.md")}
    assert not {path.resolve() for path in ROOT.glob("docs/*.md")} - listed


def is_the_end_of_a_path(text):
    return (ROOT / text).exists() or any(
        any((ROOT / top).rglob(text)) for top in ("jtvm", "schedules", "scripts", "tests")
    )


def is_a_name_in_jtvm(dotted):
    owner = jt
    for name in dotted.split(".")[1:]:
        if not hasattr(owner, name):
            with contextlib.suppress(ImportError, AttributeError):
                importlib.import_module(f"{owner.__name__}.{name}")
        if not hasattr(owner, name):
            return False
        if (owner := getattr(owner, name)) is None:  # a library that is not installed
            break
    return True


@pytest.mark.parametrize("page", PAGES)
def test_the_files_and_the_names_that_a_page_quotes_exist(page):
    quoted = [span.content for span in spans_of(ROOT / page, "code_inline")]
    files = [text for text in quoted if re.fullmatch(r"\w+/([\w/]+(/|\.py|\.toml))?", text)]
    assert not [file for file in files if not is_the_end_of_a_path(file)]
    names = [found[0] for text in quoted if (found := re.match(r"jt(vm)?(\.\w+)+", text))]
    assert not [name for name in names if not is_a_name_in_jtvm(name)]


def test_the_table_of_flags_has_them_all():
    page = (ROOT / "docs/flags.md").read_text(encoding="utf-8")
    first_cells = "".join(re.findall(r"^\|(.*?)\|", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Flags.__annotations__)


@pytest.fixture(scope="module")
def reference_text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    reference.write(folder)
    return "".join(page.read_text(encoding="utf-8") for page in folder.iterdir())


def test_the_reference_has_signatures_docstrings_and_other_names(reference_text):
    lerp = "lerp(x: Operand, end: Operand, weight: Operand) -> Var"
    assert f"### `jtvm.lerp`\n\n```python\n{lerp}\n```\n\n{jt.lerp.__doc__}\n" in reference_text
    assert "#### `Var.numel`\n\n```python\nnumel() -> int\n" in reference_text
    assert "\nLinear(in_features: int, " in reference_text
    assert "Also named `arctanh`." in reference_text


def test_the_reference_has_every_public_name(reference_text):
    exported = {name: getattr(jt, name) for name in jt.__all__ if name != "has_cuda"}
    modules = [value for value in exported.values() if inspect.ismodule(value)]
    names = {*exported, *dir(jt.Var), *dir(jt.Module)}
    names |= {name for module in modules for name in getattr(module, "__all__", ())}
    mentioned = set(re.findall(r"(\w+)`", reference_text))
    assert not {name for name in names if not name.startswith("_")} - mentioned


def test_every_public_function_and_class_has_a_docstring():
    found = reference.entries_by_module()
    assert not [f"{module}.{e.name}" for module in found for e in found[module] if not e.doc]

"""Tests of the manual: examples, links, hook signatures and references to the source."""

import ast
import math
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests" / "manual_0_1_0").glob("*.md"))
DECIMAL_PATTERN = re.compile(r"(\d+\.\d+(?:e[-+]?\d+)?)")
# The relative tolerance of scripts/record_digests.py for the rounding of other CPUs.
RELATIVE_TOLERANCE = 1e-5


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def find_changed_released_pages():
    """Return the 0.1.0 pages that have a Python example which no current page has."""
    current_blocks = {block for page in PAGES for block in read_code_blocks(page, "python")}
    return [
        page for page in RELEASED_PAGES if not current_blocks >= {*read_code_blocks(page, "python")}
    ]


def parametrize_scripts(pages):
    """Parametrize a test by `page`, and mark the pages that start a Ray cluster."""
    parameters = [
        pytest.param(page, id=page.name, marks=[pytest.mark.ray] if "RayEngine(" in source else [])
        for page in pages
        if (source := "".join(read_code_blocks(page, "python")))
    ]
    return pytest.mark.parametrize("page", parameters)


def parse_console_examples():
    """Return a (command, expected_output) parameter for each `$ ` line of a console block."""
    return [
        pytest.param(*example.split("\n", 1), id=f"{page.name}:{example.splitlines()[0]}")
        for page in PAGES
        for block in read_code_blocks(page, "console")
        for example in re.split(r"^\$ ", block, flags=re.M)[1:]
    ]


def is_equal_up_to_rounding(actual, expected):
    """Compare text and integers exactly, and decimals with `RELATIVE_TOLERANCE`."""
    actual_parts, expected_parts = DECIMAL_PATTERN.split(actual), DECIMAL_PATTERN.split(expected)
    return actual_parts[::2] == expected_parts[::2] and all(
        math.isclose(float(left), float(right), rel_tol=RELATIVE_TOLERANCE)
        for left, right in zip(actual_parts[1::2], expected_parts[1::2], strict=True)
    )


@pytest.fixture(autouse=True)
def disable_worker_processes(monkeypatch):
    """Default `jobs` to 1: starting workers takes longer than the examples' trials."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture(scope="module")
def source_definitions():
    """Return the syntax tree node of every class and function in the two packages."""
    return [
        node
        for package in ("simulator", "protocols")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    ]


@pytest.fixture
def run_examples(tmp_path, monkeypatch, capsys):
    """Return a function that runs a page's Python examples as one script and returns its stdout."""
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        script_path = tmp_path / "page.py"
        source = "\n".join(read_code_blocks(page, "python"))
        if re.search(r"^(import|from) torch", source, re.MULTILINE):
            pytest.importorskip("torch")
        script_path.write_text(source, "utf-8")
        runpy.run_path(str(script_path), run_name="__main__")
        return capsys.readouterr().out

    return run_page


@parametrize_scripts(page for page in PAGES if page != README)
def test_python_examples_run(page, run_examples):
    run_examples(page)


@parametrize_scripts(find_changed_released_pages())
def test_python_examples_of_release_0_1_0_run(page, run_examples):
    run_examples(page)


def test_readme_example_prints_documented_output(run_examples):
    actual, expected = run_examples(README), read_code_blocks(README, "text")[0]
    assert is_equal_up_to_rounding(actual, expected), actual


@pytest.mark.parametrize(("command", "expected"), parse_console_examples())
def test_console_example_prints_documented_output(command, expected, cli):
    program, *arguments = shlex.split(command)
    assert program == "bittally"
    result = cli(arguments)
    assert result.status == 0, result.err
    assert is_equal_up_to_rounding(result.out, expected), result.out


@pytest.mark.parametrize(
    ("actual", "is_equal"),
    [
        ("gap 0.585603, 1,000,000 bits", True),
        ("gap 0.585702, 1,000,000 bits", False),
        ("gap 0.585602, 1,000,001 bits", False),
        ("loss 0.585602, 1,000,000 bits", False),
        ("gap 0.585602", False),
    ],
)
def test_output_comparison_tolerates_only_rounding(actual, is_equal):
    assert is_equal_up_to_rounding(actual, "gap 0.585602, 1,000,000 bits") == is_equal


@pytest.mark.parametrize(
    ("class_name", "max_line_count"),
    [("WatchOne", 15), ("HalfGD", 25), ("GaussianMean", 30), ("Entropy", 10)],
)
def test_tutorial_example_is_within_line_limit(class_name, max_line_count):
    blocks = read_code_blocks(ROOT / "docs" / "tutorial.md", "python")
    (block,) = [block for block in blocks if f"class {class_name}(" in block]
    assert len(block.splitlines()) <= max_line_count


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{target}#{anchor}"


def test_architecture_lists_import_layers_in_order():
    configuration = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = configuration["tool"]["importlinter"]["contracts"][0]["layers"]
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("\n## ")[1]
    documented_layers = re.findall(r"^\| (`.*?`) \|", section, re.M)
    assert [re.findall(r"\w+", layer) for layer in documented_layers] == [
        layer.split(" | ") for layer in layers
    ]


def test_documented_signatures_match_source(source_definitions):
    defined_signatures = {
        (node.name, *(argument.arg for argument in node.args.args))
        for node in source_definitions
        if isinstance(node, ast.FunctionDef)
    }
    documented_signatures = {
        (name, *re.findall(r"(?:^|,\s+)(\w+)", parameters))
        for page in PAGES
        for name, parameters in re.findall(r"`(\w+)\((self[^)]*)\)", page.read_text("utf-8"))
    }
    assert documented_signatures
    assert documented_signatures - defined_signatures == set()


def test_architecture_refers_to_existing_paths_and_definitions(source_definitions):
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`((?:simulator|protocols|scripts|tests)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    # Class names, methods of classes, and the functions that the page names by their prefix.
    references = re.findall(r"`([A-Z][a-z]\w+(?:\.\w+)?|(?:encode|run|declare)_\w+)`", text)
    names = {name for reference in references for name in reference.split(".")}
    assert names - {node.name for node in source_definitions} == set()

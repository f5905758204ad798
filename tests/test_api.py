"""The public names, as an editor and `help` show them."""

import ast
import doctest
import inspect
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import bitmill

FUNCTIONS = [name for name in bitmill.__all__ if name.islower()]


def test_importing_it_costs_neither_torch_nor_ray():
    script = "import bitmill, sys; print(bitmill.__version__, {'torch', 'ray'} & sys.modules.keys())"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == f"{version('bitmill')} set()\n"
    )


def test_an_editor_finds_each_name_where_python_does():
    imports = (
        each
        for each in ast.walk(ast.parse(Path(bitmill.__file__).read_text()))
        if isinstance(each, ast.ImportFrom)
    )
    declared = {
        alias.name: each.module for each in imports for alias in each.names if "bitmill" in each.module
    }
    assert declared == {name: getattr(bitmill, name).__module__ for name in bitmill.__all__}
    assert set(dir(bitmill)) >= set(bitmill.__all__)


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    """The examples that use a trained model all start with the same run, which only the first trains."""
    return tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_explains_its_arguments_and_its_example_runs(name, one_run, undrawn):
    if name in ("bench", "evaluate", "export", "load"):
        Path("runs").symlink_to(one_run)
    function = getattr(bitmill, name)
    assert all(f"    {argument}: " in function.__doc__ for argument in inspect.signature(function).parameters)
    example = doctest.DocTestParser().get_doctest(function.__doc__, {"bitmill": bitmill}, name, None, 0)
    assert example.examples and doctest.DocTestRunner().run(example).failed == 0

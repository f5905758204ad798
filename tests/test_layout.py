"""What `lint-imports` leaves unchecked: it overlooks imports that only serve annotations."""

import graphlib
import subprocess
import sys

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("bitmill", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    del imports["bitmill"]  # It names the verbs for type checkers, and loads them on first use.
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("bitmill.experiment.schema") < order.index("bitmill.training.loop")


def loaded_by(*modules):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_slow_libraries_wait_until_they_are_needed():
    slow = {"matplotlib", "numba", "onnx", "onnxruntime", "pandas", "ray", "scipy", "sklearn", "timm"}
    assert not loaded_by("bitmill.cli.main") & {*slow, "torch"}
    assert not loaded_by("bitmill.commands.run") & {*slow, "torch._dynamo", "torchvision"}

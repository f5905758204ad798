"""The runtimes that `make test-runtimes` installs, and a model that needs no tracing."""

import json
import math
import os
import pickle
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from bitmill.data.pictures.framing import decode_for, plain_view

_FOLDER = Path(sys.prefix, "runtimes")
_PROGRAM = """
import pickle, sys
{}
with open("jobs.pickle", "rb") as file:
    jobs = pickle.load(file)
with open("results.pickle", "wb") as file:
    pickle.dump({{name: run(*job) for name, job in jobs.items()}}, file)
"""
_RUNNERS = {
    "onnxruntime-1.20": """
import onnxruntime
assert onnxruntime.__version__.startswith("1.20.")
def run(content, name, inputs):
    session = onnxruntime.InferenceSession(content)
    return [session.run(None, {name: each})[0] for each in inputs]
""",
    "openvino": """
sys.modules["openvino_telemetry"] = None  # Were it installed, importing openvino would report that.
import openvino
def run(content, name, inputs):
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    layers = [each.get_rt_info() for each in compiled.get_runtime_model().get_ordered_ops()]
    kernels = [(each["layerType"].astype(str), each["runtimePrecision"].astype(str)) for each in layers]
    return [compiled({name: each})[0] for each in inputs], kernels
""",
}
_PAGE = '<script type="importmap">{"imports": {"onnxruntime-web": "/ort/ort.wasm.bundle.min.mjs"}}</script>'


def installed(runtime):
    if not (_FOLDER / runtime).is_dir():
        pytest.skip(f"needs the runtime {runtime}, which make test-runtimes installs")
    return _FOLDER / runtime


def run_in(runtime, jobs):
    """In a process of its own. Each job is a graph, its input's name, and some values for that."""
    environment = os.environ | {"PYTHONPATH": str(installed(runtime))}
    Path("jobs.pickle").write_bytes(pickle.dumps(jobs))
    subprocess.run([sys.executable, "-c", _PROGRAM.format(_RUNNERS[runtime])], env=environment, check=True)
    return pickle.loads(Path("results.pickle").read_bytes())


class _Files(SimpleHTTPRequestHandler):
    def end_headers(self):
        if "unpacked" in self.path and self.path.endswith(".gz"):  # As some servers do for any such file.
            self.send_header("Content-Encoding", "gzip")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(page):
    """A page that can import onnxruntime-web, and fetch the files in the test's folder."""
    Path("ort").symlink_to(installed("web") / "dist")
    Path("index.html").write_text(_PAGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            yield page
        finally:
            server.shutdown()


def linear_model(framing, classes=("a", "b", "c")):
    """An exported file's content. Its answer depends on every pixel, and on where that is."""
    size = math.prod(framing.shape)
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        g (float[n, {", ".join(map(str, framing.shape))}] images) => (float[n, {len(classes)}] outputs) {{
            a = Flatten(images)
            outputs = MatMul(a, b)
        }}""")
    weights = np.random.default_rng(0).normal(0, size**-0.5, (size, len(classes))).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "b"))
    about = {"data": framing.description() | {"classes": classes}}
    onnx.helper.set_model_props(model, {"bitmill": json.dumps(about)})
    return model.SerializeToString()


def scene(width, height, seed=0, cell=3):
    """Blotches of a few pixels, so that a crop that is one pixel off shows."""
    shape = height // cell + 1, width // cell + 1, 3
    coarse = Image.fromarray(np.random.default_rng(seed).integers(40, 216, shape, np.uint8))
    return coarse.resize((width, height), Image.Resampling.BILINEAR)


def as_predict_prepares(picture, framing, normalization):
    view = plain_view(decode_for(picture, framing)[0], framing)
    return normalization(torch.tensor(view).permute(2, 0, 1)[None]).contiguous()

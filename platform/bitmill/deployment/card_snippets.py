"""The programs on a model card, which run one ONNX file in Python and in a browser."""

import json
from dataclasses import dataclass
from urllib.parse import quote

from bitmill.data.images import Framing, Normalization

_CSS_COLOURS = {"white": "white", "grey": "rgb(128, 128, 128)", "black": "black"}
_JS_FILTERS = {
    "bilinear": "Math.max(0, 1 - x)",
    "bicubic": "x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0",
}


@dataclass(frozen=True)
class Usage:
    """What a program must know of a file."""

    file_name: str
    classes: tuple[str, ...] | None
    """None if it gives features."""
    framing: Framing
    normalization: Normalization
    takes_pixels: bool

    @property
    def is_gzipped(self) -> bool:
        return self.file_name.lower().endswith(".gz")


def _joined(*parts: object) -> str:
    """Those that are text. The others stand for lines that this file does not need."""
    return "\n".join(each for each in parts if isinstance(each, str))


def _numbers(values: tuple[float, ...], count: int = 1) -> str:
    return f"[{', '.join(f'{each:.7g}' for each in values * max(1, count // len(values)))}]"


def in_python(usage: Usage) -> str:
    framing, name = usage.framing, json.dumps(usage.file_name, ensure_ascii=False)
    mode = "L" if framing.shape[0] == 1 and not usage.takes_pixels else "RGB"
    imports = [module for module, is_used in (("gzip", usage.is_gzipped), ("json", usage.classes)) if is_used]
    return _joined(
        *(f"import {module}" for module in imports),
        "" if imports else None,
        "import numpy as np",
        "import onnxruntime",
        "from PIL import Image, ImageOps",
        "",
        usage.is_gzipped and f"with gzip.open({name}) as file:",
        usage.is_gzipped and "    session = onnxruntime.InferenceSession(file.read())",
        not usage.is_gzipped and f"session = onnxruntime.InferenceSession({name})",
        usage.classes
        and 'classes = json.loads(session.get_modelmeta().custom_metadata_map["bitmill"])["data"]["classes"]',
        "",
        'photo = Image.open("photo.jpg")',
        not usage.takes_pixels
        and f"photo.draft(None, ({framing.resize}, {framing.resize}))  # It shrinks a large JPEG.",
        "photo = ImageOps.exif_transpose(photo)",
        framing.value_range
        and _joined(
            'if photo.mode.startswith(("I", "F")):  # It has more than 8 bits.',
            f"    levels = np.interp(np.asarray(photo), {list(framing.value_range)}, [0, 255])",
            "    photo = Image.fromarray(levels.round().astype(np.uint8))",
        ),
        f'ground = Image.new("RGBA", photo.size, "{framing.background}")',
        f'photo = Image.alpha_composite(ground, photo.convert("RGBA")).convert("{mode}")',
        '[probabilities] = session.run(None, {"pixels": np.asarray(photo)})'
        if usage.takes_pixels
        else _python_for_floats(usage),
        "print(classes[probabilities.argmax()], probabilities.max())" if usage.classes else "print(features)",
    )


def _python_for_floats(usage: Usage) -> str:
    framing, (_, height, width) = usage.framing, usage.framing.shape
    method = f"Image.Resampling.{framing.interpolation.upper()}"
    size = f"[side * {framing.resize} // min(photo.size) for side in photo.size]"
    if max(height, width) > framing.resize:
        size = f"np.maximum({size}, [{width}, {height}]).tolist()"
    return _joined(
        f"photo = photo.resize(({width}, {height}), {method})"
        if framing.view == "whole"
        else _joined(
            f"photo = photo.resize({size}, {method})",
            f"left, top = round((photo.width - {width}) / 2), round((photo.height - {height}) / 2)",
            f"photo = photo.crop((left, top, left + {width}, top + {height}))",
        ),
        f"mean, std = {_numbers(usage.normalization.mean)}, {_numbers(usage.normalization.std)}",
        "images = ((np.atleast_3d(photo) / 255 - mean) / std).transpose(2, 0, 1)[None].astype(np.float32)",
        f'[{"scores" if usage.classes else "features"}] = session.run(None, {{"images": images}})[0]',
        usage.classes and "probabilities = np.exp(scores - np.logaddexp.reduce(scores))",
    )


def in_browser(usage: Usage) -> str:
    address = json.dumps(f"./{quote(usage.file_name, errors='surrogateescape')}")
    # So that a name cannot end the script element that this is pasted into.
    classes = json.dumps(usage.classes, ensure_ascii=False).replace("<", r"\u003c")
    return _joined(
        'import * as ort from "onnxruntime-web";',
        "",
        usage.classes and f"const classes = {classes};",
        f"{'let' if usage.is_gzipped else 'const'} model = await (await fetch({address})).arrayBuffer();",
        usage.is_gzipped
        and _joined(
            "if (new Uint8Array(model)[0] === 0x1f) {  // Unless the server had the browser unpack it.",
            '  const stream = new Blob([model]).stream().pipeThrough(new DecompressionStream("gzip"));',
            "  model = await new Response(stream).arrayBuffer();",
            "}",
        ),
        "const session = await ort.InferenceSession.create(model);",
        "",
        not usage.takes_pixels and _js_taps(usage.framing),
        "// It takes a Blob, such as a file that the user has picked.",
        f"export async function {'classify' if usage.classes else 'features'}(blob) {{",
        '  const photo = await createImageBitmap(blob, { colorSpaceConversion: "none" });',
        "  const { width, height } = photo;",
        '  const canvas = new OffscreenCanvas(width, height).getContext("2d");',
        f'  canvas.fillStyle = "{_CSS_COLOURS[usage.framing.background]}";',
        "  canvas.fillRect(0, 0, width, height);",
        "  canvas.drawImage(photo, 0, 0);",
        "  const rgba = canvas.getImageData(0, 0, width, height).data;",
        _JS_FOR_PIXELS if usage.takes_pixels else _js_for_floats(usage),
        "  const probability = probabilities.reduce((most, each) => Math.max(most, each));\n"
        "  return { name: classes[probabilities.indexOf(probability)], probability };"
        if usage.classes
        else "  return outputs;",
        "}",
    )


_JS_FOR_PIXELS = """\
  const rgb = new Uint8Array(height * width * 3);
  for (let place = 0; place < rgb.length; place++) rgb[place] = rgba[place + Math.floor(place / 3)];
  const pixels = new ort.Tensor("uint8", rgb, [height, width, 3]);
  const probabilities = (await session.run({ pixels })).probabilities.data;"""


def _js_taps(framing: Framing) -> str:
    return f"""\
// A canvas shrinks a photo in its own way, so this does it as in training. Along a side that is resized
// from one length to another, it gives the sources and the shares of each of the middle `count` pixels.
function taps(from, to, count) {{
  const filter = (x) => {_JS_FILTERS[framing.interpolation]};
  const scale = from / to, reach = Math.max(scale, 1);
  const first = Math.floor((to - count) / 2) + ((to - count) % 4 === 3 ? 1 : 0);
  return Array.from({{ length: count }}, (_, place) => {{
    const centre = (first + place + 0.5) * scale;
    const weights = Array.from({{ length: from }}, (_, at) => filter(Math.abs(at + 0.5 - centre) / reach));
    const sum = weights.reduce((total, each) => total + each);
    return weights.flatMap((each, at) => (each ? [[at, each / sum]] : []));
  }});
}}
"""


def _js_for_floats(usage: Usage) -> str:
    framing, (channels, height, width) = usage.framing, usage.framing.shape

    def taps(side: str, count: int) -> str:
        length = f"Math.floor(({side} * {framing.resize}) / Math.min(width, height))"
        length = f"Math.max({length}, {count})" if count > framing.resize else length
        return f"taps({side}, {count if framing.view == 'whole' else length}, {count})"

    mean, std = (_numbers(each, channels) for each in (usage.normalization.mean, usage.normalization.std))
    grey = "0.299 * rgba[4 * at] + 0.587 * rgba[4 * at + 1] + 0.114 * rgba[4 * at + 2]"
    return _joined(
        f"  const rows = {taps('height', height)};",
        f"  const columns = {taps('width', width)};",
        f"  const mean = {mean}, std = {std}, values = [];",
        f"  for (let channel = 0; channel < {channels}; channel++) {{",
        f"    const level = (at) => {grey if channels == 1 else 'rgba[4 * at + channel]'};",
        "    for (const row of rows) for (const column of columns) {",
        "      let sum = 0;",
        "      for (const [y, a] of row) for (const [x, b] of column) sum += a * b * level(y * width + x);",
        "      values.push((Math.min(Math.max(sum / 255, 0), 1) - mean[channel]) / std[channel]);",
        "    }",
        "  }",
        f'  const images = new ort.Tensor("float32", values, [1, {channels}, {height}, {width}]);',
        "  const outputs = (await session.run({ images })).outputs.data;",
        usage.classes
        and _joined(
            "  const highest = outputs.reduce((most, each) => Math.max(most, each));",
            "  const total = outputs.reduce((sum, each) => sum + Math.exp(each - highest), 0);",
            "  const probabilities = outputs.map((each) => Math.exp(each - highest) / total);",
        ),
    )

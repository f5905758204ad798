"""Milliseconds to encode and decode a real ResNet-18 gradient on one thread, packing included.

Each codec takes turns with a yardstick in torch. The gradient is coded as one vector, and then
tensor by tensor as in training.

Run it on an idle machine: python experiments/benchmarks/codec_speed.py [--root FOLDER]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from turns import ratio, spread

from bitmill.compression.arrays import one_blas_thread
from bitmill.compression.codec import Codec
from bitmill.compression.codecs.hsq import Hsq
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.codecs.sign import Sign
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.kernels.codewords import choose_codewords
from bitmill.data.arrays.mnist import FashionMnist
from bitmill.models.registry import MODELS

Work = Callable[[Tensor], object]


def real_gradient(root: Path | None) -> list[Tensor]:
    """That of the tenth step on Fashion-MNIST."""
    torch.manual_seed(0)
    data, network = (
        FashionMnist(root=root, train_size=320).load(),
        MODELS.components["resnet18"]().build((1, 28, 28), 10),
    )
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    for images, labels in zip(data.train.images.split(32), data.train.labels.split(32), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(network(data.normalization(images)), labels).backward()
        optimizer.step()
    return [parameter.grad.flatten() for parameter in network.parameters()]


def round_trip(codec: Codec, gradient: Tensor) -> object:
    return codec.decode(codec.encode(gradient.numpy(), 1), len(gradient))


def search(codec: Hsq, gradient: Tensor) -> object:
    return choose_codewords(gradient.numpy(), codec.tables()["codebook"], None)


def segments_of(gradient: Tensor, length: int) -> Tensor:
    padding = -len(gradient) % length
    return (functional.pad(gradient, (0, padding)) if padding else gradient).view(-1, length)


def plain_qsgd(gradient: Tensor) -> Tensor:
    """It packs nothing."""
    segments = segments_of(gradient, 128)
    largest = segments.abs().amax(1, keepdim=True).clamp(min=1e-30)
    levels = (segments.abs() / largest * 7 + torch.rand_like(segments)).floor()
    return segments.sign() * levels * largest / 7


def bare_product(multiply: Callable[..., object], gradient: Tensor) -> None:
    """In chunks that stay in the cache, which is several times faster than one product."""
    columns, scores = torch.from_numpy(Hsq().tables()["codebook"].T.copy()), torch.empty(512, 256)
    with one_blas_thread():
        for segments in gradient[: len(gradient) // 16 * 16].view(-1, 16).split(len(scores)):
            multiply(segments, columns, scores[: len(segments)])


YARDSTICKS: dict[str, dict[str, Work]] = {
    "qsgd": {"plain formula": plain_qsgd},
    "hsq": {
        "torch's product": partial(bare_product, lambda a, b, out: torch.mm(a, b, out=out)),
        "NumPy's product": partial(
            bare_product, lambda a, b, out: np.matmul(a.numpy(), b.numpy(), out.numpy())
        ),
    },
    "topk": {
        "abs().topk()": lambda gradient: gradient.abs().topk(max(1, len(gradient) // 256), sorted=False)
    },
    "sign": {"clone()": torch.clone},
}
CODECS = {
    "qsgd, 4 bits": Qsgd(magnitude_bits=3, segment=128),
    "hsq, d=16, K=256": Hsq(),
    "topk, ratio 256": TopK(ratio=256),
    "sign, plain": Sign(form="plain"),
    "sign, scaled": Sign(),
}


def milliseconds(work: Work, tensors: list[Tensor]) -> float:
    began = time.perf_counter()
    results = [work(tensor) for tensor in tensors]
    del results
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path)
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    tensors = real_gradient(options.root)
    torch.set_num_threads(1)
    for layout, parts in (("one vector", [torch.cat(tensors)]), (f"{len(tensors)} tensors", tensors)):
        print(f"{sum(map(len, parts)):,} floats as {layout}")
        for label, codec in CODECS.items():
            ours: dict[str, Work] = {label: partial(round_trip, codec)}
            if isinstance(codec, Hsq):
                ours["hsq, search only"] = partial(search, codec)
            rivals = ours | YARDSTICKS[codec.name]
            rounds = [
                [milliseconds(work, parts) for work in rivals.values()] for _ in range(1 + options.repeats)
            ]
            times = dict(zip(rivals, zip(*rounds[1:], strict=True), strict=True))
            name = min(YARDSTICKS[codec.name], key=lambda each: statistics.median(times[each]))
            for own in ours:
                speed = f"{ratio(times[name], times[own])} times its speed"
                against = f"{name} {spread(times[name], 0)} ms: {speed}"
                print(f"  {own:<18}{spread(times[own], 0)} ms; {against}", flush=True)


if __name__ == "__main__":
    main()

"""Parts of a training step, and counting without a GPU how often they would wait for one."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from bitmill.compression.codec import Uncompressed
from bitmill.compression.codecs.randomk import RandomK
from bitmill.compression.codecs.stc import Stc
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.feedback import encode_update
from bitmill.compression.scheme import Scheme
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.augmentation.augment import Augment
from bitmill.data.augmentation.views import Views
from bitmill.data.images import Normalization
from bitmill.data.loader import make_batch
from bitmill.recipes.distillation import Distillation, Teacher
from support.codecs import normal

_READS = {"_local_scalar_dense", "equal", "is_nonzero", "masked_select", "nonzero", "_unique2"}


class _Reads(TorchDispatchMode):
    """Operations whose result or shape the host must get from the device, also inside other operations."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if (name := function.overloadpacket.__name__) in _READS:
            self.waits.append(name)
        return function(*arguments, **named or {})


class _Copies(TorchFunctionMode):
    """Blocking copies between host and device. On a CPU they do nothing, and so are never dispatched."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, arguments=(), named=None):
        if _blocks(function.__name__, arguments, named := named or {}):
            self.waits.append(function.__name__)
        return function(*arguments, **named)


def _blocks(name, arguments, named):
    if name in ("__getitem__", "__setitem__"):
        tensor, index = arguments[:2]
        return any(
            each.dtype == torch.bool or each.device != tensor.device
            if isinstance(each, torch.Tensor)
            else isinstance(each, list | np.ndarray)
            for each in (index if isinstance(index, tuple) else [index])
        )
    if named.get("non_blocking"):
        return False
    if name == "copy_":
        return arguments[0].device != arguments[1].device
    if name in ("to", "tensor", "as_tensor"):
        return any(isinstance(each, torch.device | str) for each in (*arguments, *named.values()))
    return name in ("cpu", "cuda", "new_tensor", "tolist")


@contextmanager
def recorded_waits():
    waits = []
    with _Copies(waits), _Reads(waits):
        yield waits


def _augmentation(augment, device):
    split = ArraySplit.of(torch.zeros(60, 3, 8, 12, dtype=torch.uint8), torch.zeros(60, dtype=torch.long))

    def step():
        batch = make_batch(split, np.arange(60), augment.sampling(1), device)
        return augment(batch, 1, 5) if isinstance(augment, Views) else augment.strengthened(batch, 1)

    return step


def _distillation(device):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 4, 5)).to(device)
    normalization = Normalization((0.5,) * 3, (0.2,) * 3)
    teacher = Teacher(network, Distillation(), [4, 0, 2], (4, 4), normalization, normalization)
    return partial(teacher.loss, *(torch.zeros(shape, device=device) for shape in ((), (2, 3, 8, 8), (2, 3))))


def _reply(codec, device):
    message_format = Scheme(((300,), (20, 10), (50,)), codec, users=1, bypass_size=100).rounds[0].up
    message = message_format.encode(normal(message_format.size))
    return partial(message_format.add_decoded, message, 1.0, torch.zeros(message_format.size, device=device))


def _message(codec, rule, device):
    scheme = Scheme(((300,), (20, 10), (50,)), codec, users=1, error_feedback=rule)
    update = torch.tensor(normal(scheme.size), device=device)
    return partial(encode_update, scheme, update, update.new_zeros(scheme.user_vectors * scheme.size), 0)


# Each takes a device, and returns the step.
WITHOUT_WAITS = {
    "shift and flip": partial(_augmentation, Augment(crop_padding=2, flip=True)),
    "resized crop": partial(_augmentation, Augment(min_area=0.3)),
    "strong views": partial(_augmentation, Augment(strong_share=0.8)),
    "two views": partial(_augmentation, Views()),
    "distillation": _distillation,
    "plain reply": partial(_reply, Uncompressed()),
    "topk reply": partial(_reply, TopK(ratio=10)),
    "randomk reply": partial(_reply, RandomK()),
}
SPARSE_MESSAGES = {
    "topk-dgc": partial(_message, TopK(ratio=10), "dgc"),
    "stc-dgc": partial(_message, Stc(ratio=10), "dgc"),
    "golomb-classic": partial(_message, TopK(ratio=10, positions="golomb", value_bits=4), True),
    "topk-ef21": partial(_message, TopK(ratio=10), "ef21"),
}
MESSAGE_WAITS = ["_local_scalar_dense", *["cpu"] * 3]
"""One to check that the update is finite, and one to fetch each tensor's payload."""

"""Small ONNX classifiers, as other programs write them."""

import warnings

import onnxruntime
import torch
from torch import nn


class Block(nn.Module):
    """With a shortcut, a squeeze-and-excitation, and a flattening that reads the batch's size."""

    def __init__(self, channels, classes):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU6(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Hardswish(), nn.BatchNorm2d(8))
        self.gate, self.last = nn.Conv2d(8, 8, 1), nn.Linear(8 * 16, classes)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.body(x) * self.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        x = nn.functional.adaptive_avg_pool2d(x, 4) if x.shape[2] > 4 else x
        return self.last(x.reshape(x.shape[0], -1))


class Around(nn.Module):
    def __init__(self, network, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, *inputs):
        return self.after(self.network(self.before(*inputs)))


def network(channels=1, classes=10):
    torch.manual_seed(0)
    return Block(channels, classes).eval()


def write_onnx(module, file="mine.onnx", shape=(1, 1, 8, 8), inputs=1, **options):
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(shape),) * inputs
        torch.onnx.export(module.eval(), example, file, verbose=False, **{"dynamo": False} | options)
    return file


def outputs_in_onnxruntime(file, images):
    session = onnxruntime.InferenceSession(file)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: images.numpy()})[0])

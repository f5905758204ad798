"""A recipe plug-in that matches an exported model's logits through a trained adapter.

Use it as `recipe: {name: distil.py:Distil, teacher: model.safetensors}`. See training.md.
"""

import torch
from torch.nn import functional

import bitmill


class Distil:
    files = ("teacher",)

    def __init__(self, teacher, num_classes, weight=0.5):
        self.teacher = bitmill.load(teacher).network.requires_grad_(False)
        self.adapter = torch.nn.Linear(num_classes, num_classes)
        self.weight = weight

    def setup(self, network, images):
        assert self.teacher.cpu()(images).shape == network(images).shape, "the teacher has other classes"

    def state(self):
        return {"typical_gap": 1.0}

    def loss(self, network, images, labels):
        logits = network(images)
        gap = functional.mse_loss(self.adapter(logits), self.teacher(images))
        self.typical_gap = 0.9 * self.typical_gap + 0.1 * gap.detach()
        loss = functional.cross_entropy(logits, labels) + self.weight * gap / self.typical_gap
        return loss, {"gap": gap}

    def evaluate(self, network, images, labels):
        return {"agreement": (network(images).argmax(1) == self.teacher(images).argmax(1)).float().mean()}

"""Learning from a teacher's outputs (Hinton, Vinyals and Dean, arXiv 1503.02531)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bitmill.config.settings import Settings
from bitmill.data.images import Normalization, to_device


class Distillation(Settings):
    weight: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The teacher's share of the loss. The recipe's own loss has the rest."""
    temperature: Annotated[float, Field(ge=0.01, le=1000)] = 1.0
    """Both networks' logits are divided by it. A higher one softens the teacher's answers."""


@dataclass(frozen=True)
class Teacher:
    """No module, so that its network is not trained, averaged, saved or exported with the student's."""

    network: nn.Module
    """In eval mode."""
    settings: Distillation
    columns: list[int]
    """Of its outputs, those of the student's classes."""
    size: tuple[int, ...]
    """The height and width of its images."""
    normalization: Normalization
    students_normalization: Normalization

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """For the very images that the student got."""
        if self.normalization != self.students_normalization:
            images = self.normalization(self.students_normalization.undo(images))
        if images.shape[2:] != self.size:
            images = functional.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.network(images).float()[:, to_device(torch.tensor(self.columns), images.device)]

    def loss(self, own_loss: Tensor, images: Tensor, logits: Tensor) -> Tensor:
        weight, temperature = self.settings.weight, self.settings.temperature
        ours, theirs = ((each.float() / temperature).log_softmax(1) for each in (logits, self.logits(images)))
        divergence = functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
        return (1 - weight) * own_loss + weight * temperature**2 * divergence

from typing import ClassVar

from bitmill.config.settings import Registry
from bitmill.recipes.binarized import Binarization
from bitmill.recipes.feature_probes import LabelPropagation, LogisticProbe
from bitmill.recipes.fixmatch import FixMatch
from bitmill.recipes.linear_probe import LinearProbe
from bitmill.recipes.low_bit import LowBit
from bitmill.recipes.plugin import PluginRecipe
from bitmill.recipes.post_training import PostTraining
from bitmill.recipes.quantized import Quantization
from bitmill.recipes.recipe import Recipe
from bitmill.recipes.simsiam import SimSiam
from bitmill.recipes.supervised import Supervised


class Binarized(Binarization, Supervised):
    """Cross-entropy, with weights that become +1 or -1, one layer after another."""

    key: ClassVar[str] = "recipe"


class Quantized(Quantization, Supervised):
    """Cross-entropy, with weights and activations of 1 to 8 bits and learned steps."""

    key: ClassVar[str] = "recipe"


# `Binarized` and `Quantized` only spell `supervised` with a `low_bit` block. Other pairs need no class.
RECIPES: Registry[Recipe] = Registry(
    "recipe",
    [
        Supervised,
        Binarized,
        Quantized,
        PostTraining,
        FixMatch,
        SimSiam,
        LinearProbe,
        LogisticProbe,
        LabelPropagation,
    ],
    plugin=PluginRecipe,
)
LOW_BITS: Registry[LowBit] = Registry("low-bit method", [Binarization, Quantization])

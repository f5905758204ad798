from bitmill.config.settings import Component, Registry
from bitmill.recipes.binarized import Binarization
from bitmill.recipes.conversion import Conversion
from bitmill.recipes.feature_probes import LabelPropagation, LogisticProbe
from bitmill.recipes.fixmatch import FixMatch
from bitmill.recipes.linear_probe import LinearProbe
from bitmill.recipes.low_bit import LowBit
from bitmill.recipes.plugin import PluginRecipe
from bitmill.recipes.post_training import PostTraining
from bitmill.recipes.quantized import Quantization
from bitmill.recipes.shorthand import shorthand
from bitmill.recipes.simsiam import SimSiam
from bitmill.recipes.supervised import Supervised

LOW_BITS: Registry[LowBit] = Registry("low-bit method", [Binarization, Quantization])
RECIPES: Registry[Component] = Registry(
    "recipe",
    [
        Supervised,
        *(shorthand(Supervised, method) for method in LOW_BITS.components.values()),
        shorthand(Conversion, PostTraining),
        FixMatch,
        SimSiam,
        LinearProbe,
        LogisticProbe,
        LabelPropagation,
    ],
    plugin=PluginRecipe,
)

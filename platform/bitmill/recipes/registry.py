from bitmill.config.settings import Registry
from bitmill.recipes.binarized import Binarized
from bitmill.recipes.linear_probe import LinearProbe
from bitmill.recipes.quantized import Quantized
from bitmill.recipes.recipe import Recipe
from bitmill.recipes.simsiam import SimSiam
from bitmill.recipes.supervised import Supervised

RECIPES: Registry[Recipe] = Registry("recipe", [Supervised, Binarized, Quantized, SimSiam, LinearProbe])

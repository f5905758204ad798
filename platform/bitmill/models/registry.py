from bitmill.config.settings import Registry
from bitmill.models.cnn import Cnn
from bitmill.models.mlp import Fcn, Mlp300100
from bitmill.models.model import Model, PluginModel
from bitmill.models.resnet import Resnet20

MODELS: Registry[Model] = Registry("model", [Fcn, Mlp300100, Cnn, Resnet20], plugin=PluginModel)

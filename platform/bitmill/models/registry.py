from bitmill.config.settings import Registry
from bitmill.models import preact, variants, vgg
from bitmill.models.bireal import Bireal8, Bireal18
from bitmill.models.cnn import Cnn, Cnn3264
from bitmill.models.densenet import Densenet
from bitmill.models.hugging_face import Transformers
from bitmill.models.libraries import Timm, Torchvision
from bitmill.models.mlp import Fcn, Mlp200200, Mlp300100, Mlp784784
from bitmill.models.model import Model, PluginModel
from bitmill.models.resnet import Resnet20

MODELS: Registry[Model] = Registry(
    "model",
    [
        *(Fcn, Mlp200200, Mlp300100, Mlp784784, Cnn, Cnn3264),
        *vgg.VGGS,
        *(Resnet20, variants.Resnet21),
        *variants.CIFAR_RESNETS,
        *preact.PREACT_RESNETS,
        *(Densenet, variants.Alexnet, variants.AlexnetBn, variants.Mobilenetv2),
        *(Bireal8, Bireal18),
    ],
    plugin=PluginModel,
    families=(Torchvision, Timm, Transformers),
)

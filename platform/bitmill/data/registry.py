from bitmill.config.settings import Registry
from bitmill.data.arrays.cifar import Cifar10, Cifar100
from bitmill.data.arrays.digits import Digits
from bitmill.data.arrays.mnist import FashionMnist, Mnist
from bitmill.data.arrays.stl10 import Stl10
from bitmill.data.arrays.svhn import Svhn
from bitmill.data.arrays.synthetic import Synthetic
from bitmill.data.fractals.source import Fractals
from bitmill.data.photos.folder import Folder
from bitmill.data.photos.imagenet import Imagenet, Imagenette, StyleganOriented, TinyImagenet
from bitmill.data.plugin import PluginSource
from bitmill.data.source import DataSource

SOURCES: Registry[DataSource] = Registry(
    "data set",
    [
        *(Digits, Mnist, FashionMnist, Cifar10, Cifar100, Svhn, Stl10),
        *(TinyImagenet, Imagenet, Imagenette, StyleganOriented, Folder, Fractals, Synthetic),
    ],
    plugin=PluginSource,
)

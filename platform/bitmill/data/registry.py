from bitmill.config.settings import Registry
from bitmill.data.digits import Digits
from bitmill.data.mnist import FashionMnist, Mnist
from bitmill.data.source import Source

SOURCES: Registry[Source] = Registry("data set", [Digits, Mnist, FashionMnist])

from bitmill.compression.codec import Codec, Uncompressed
from bitmill.compression.codecs.hsq import Hsq
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.codecs.randomk import RandomK
from bitmill.compression.codecs.sign import Sign
from bitmill.compression.codecs.stc import Stc
from bitmill.compression.codecs.terngrad import TernGrad
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.plugin import PluginCodec
from bitmill.config.settings import Registry

CODECS: Registry[Codec] = Registry(
    "compressor", [Uncompressed, Qsgd, Hsq, Sign, TopK, RandomK, TernGrad, PowerSgd, Stc], plugin=PluginCodec
)

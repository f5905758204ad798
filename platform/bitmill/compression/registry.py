from bitmill.compression.codec import Codec, Uncompressed
from bitmill.compression.topk import TopK
from bitmill.config.settings import Registry

CODECS: Registry[Codec] = Registry("compressor", [Uncompressed, TopK])

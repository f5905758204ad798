"""The user's own codec: any object with `encode` and `decode`."""

import inspect
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bitmill.compression.arrays import Array, Payload, beside, is_finite, to_host
from bitmill.compression.codec import BadMessage, Codec
from bitmill.config.settings import PluginComponent


class _ForeignCodec(Codec):
    @abstractmethod
    def coder(self) -> Any: ...

    def payload_bytes(self, size: int) -> int | None:
        return int(self.coder().payload_bytes(size)) if hasattr(self.coder(), "payload_bytes") else None

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        encode = self.coder().encode
        keys = {"key": key} if "key" in inspect.signature(encode).parameters else {}
        payload = encode(to_host(gradient).copy(), **keys)
        if not isinstance(payload, bytes | bytearray):
            raise TypeError(f"encode() must return bytes, not {type(payload).__name__}")
        if (promised := self.payload_bytes(len(gradient))) not in (None, len(payload)):
            raise ValueError(
                f"encode() gave {len(payload):,} bytes, and payload_bytes() promised {promised:,}"
            )
        return bytes(payload)

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        try:
            values = np.asarray(self.coder().decode(bytes(payload), len(total)), np.float32)
        except Exception as error:
            raise BadMessage(f"decode() raised {self.explain(error)}") from error
        if values.shape != (len(total),):
            raise BadMessage(
                f"decode() must give {len(total):,} values in a row, not the shape {values.shape}"
            )
        if not is_finite(values):
            raise BadMessage("your codec's decode() gave a value that is not finite")
        total += beside(total, weight * values)


class ObjectCodec(_ForeignCodec):
    name: ClassVar[str] = "your codec"

    target: Any

    def coder(self) -> Any:
        return self.target


class PluginCodec(PluginComponent, _ForeignCodec):
    @cached_property
    def _made(self) -> Any:
        return self.plugin.call()

    def coder(self) -> Any:
        return self._made

    def __getstate__(self) -> dict[Any, Any]:
        # Another process cannot unpickle the plug-in's classes, so it makes its own coder.
        return super().__getstate__() | {"__dict__": dict(self)}

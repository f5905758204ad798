"""onnxruntime's own quantization, as a rival."""

from collections.abc import Sequence
from pathlib import Path

from onnxruntime import quantization

from bitmill.commands.predict import TrainedModel


class _Photos(quantization.CalibrationDataReader):
    def __init__(self, model: TrainedModel, files: Sequence[Path]) -> None:
        self.batches = ({"images": model.prepare([file]).numpy()} for file in files)

    def get_next(self) -> dict | None:
        return next(self.batches, None)


def quantize_static(model: TrainedModel, source: Path, photos: Sequence[Path], target: Path) -> Path:
    """As its guide says: optimized first, and with unsigned inputs, which are the fast ones on x86."""
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        _Photos(model, photos),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return target

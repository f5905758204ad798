"""How long each part of a search for a file takes, from the time of a forward pass."""

from bitmill.runs.placement import Placement
from bitmill.search.minimize.file.network import Network
from bitmill.search.minimize.ladder import Forecast

_RUN_SECONDS, _FILE_SECONDS = 0.5, 0.3
"""Whatever the network's size."""
_SECONDS_A_LAYER = 0.04
"""To build, trace and write a network, each time that it is planned, run or exported."""
_SECONDS_A_WEIGHT = 1e-6
_PASSES_FOR_STATISTICS, _CALIBRATION_IMAGES, _CHECKED_IMAGES = 4, 1024, 256


def on_threads(seconds: float, placement: Placement) -> float:
    """More threads help less than in proportion."""
    return seconds / placement.threads**0.7


def run_seconds(run: Forecast, network: Network, teacher: Network | None, placement: Placement) -> float:
    """Its steps, its scoring and its start. A `teacher` is one that the timed steps did not have yet."""
    experiment, data = run.plan.experiment, run.data
    scored = experiment.epochs * experiment.validation.per_epoch * len(data.val) + len(data.test)
    passes = scored * network.image_seconds
    if teacher and run.plan.is_provisional:
        taught = experiment.epochs * run.estimate.replica.steps_per_epoch * experiment.batch_size
        passes += taught * teacher.image_seconds
    return (
        run.estimate.seconds
        + on_threads(passes, placement)
        + _RUN_SECONDS
        + network.layers * _SECONDS_A_LAYER
    )


def statistics_seconds(network: Network, training_images: int, scored_images: int) -> float:
    """On one thread, once for all copies of a network."""
    passes = _PASSES_FOR_STATISTICS * min(training_images, _CALIBRATION_IMAGES) + scored_images
    return passes * network.image_seconds


def tracing_seconds(network: Network) -> float:
    """Once for each network, to find its graph."""
    return 3 * network.layers * _SECONDS_A_LAYER


def copy_seconds(network: Network, scored_images: int) -> float:
    """On one thread."""
    rounding = 2 * network.weights * _SECONDS_A_WEIGHT + 2 * network.layers * _SECONDS_A_LAYER
    return scored_images * network.image_seconds + rounding + _RUN_SECONDS


def file_seconds(network: Network, validation_images: int, tested_images: int, placement: Placement) -> float:
    """To export it, check it and score it."""
    passes = 3 * min(validation_images, _CHECKED_IMAGES) + validation_images + tested_images / 2
    return (
        on_threads(passes * network.image_seconds, placement)
        + _FILE_SECONDS
        + network.layers * _SECONDS_A_LAYER
    )

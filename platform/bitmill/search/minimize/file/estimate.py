"""How long a whole search for a file takes."""

from collections import defaultdict

from bitmill.config.minimize_settings import BASELINE
from bitmill.costs import LATENCY
from bitmill.search.minimize.file import timing
from bitmill.search.minimize.file.plan import FilePlan

_START_SECONDS, _RAY_SECONDS, _SECONDS_TO_TIME_A_FILE = 4.0, 8.0, 1.5


def search_seconds(planned: FilePlan, open_names: list[str]) -> float:
    """If these settings' runs are not finished yet."""
    request, files = planned.request, {name: planned.files[name] for name in open_names}
    alone = request.placement(request.baseline, 1)
    shared = request.placement(
        request.baseline, planned.at_once_of([each for each in files if each != BASELINE])
    )
    first = (
        files[BASELINE].seconds * (1 + len(request.baseline.unfinished_prerequisites()))
        if BASELINE in files
        else 0
    )
    chains: dict[str, float] = defaultdict(float)
    """By network, the runs that wait for one another. Copies can fill any gap."""
    for name, each in files.items():
        if name != BASELINE and not each.is_copy:
            chains[name] += each.seconds / (2 if each.is_fallback else 1)
    copies = [each for each in files.values() if each.is_copy]
    for network in {each.network.name: each.network for each in copies}.values():
        statistics = timing.statistics_seconds(network, planned.training_images, planned.scored_images)
        if network.name == BASELINE and not chains:
            first += timing.on_threads(statistics, alone)
        else:
            chains[network.name] += timing.on_threads(statistics, shared)
    rounding = timing.on_threads(sum(each.seconds for each in copies), shared)
    slots = [0.0] * shared.concurrency
    for chain in chains.values():
        slots[slots.index(min(slots))] += chain
    runs = first + max(*slots, (sum(slots) + rounding) / len(slots))
    tested = len(planned.test_labels)
    measuring = sum(
        timing.file_seconds(planned.files[name].network, len(request.labels["val"]), tested, alone)
        for name in (*open_names, BASELINE)
    )
    measuring += sum(timing.tracing_seconds(each.network) for each in files.values() if not each.is_copy)
    if LATENCY.name in planned.asked_costs:
        measuring += _SECONDS_TO_TIME_A_FILE * len(planned.files)
    return (
        _START_SECONDS
        + planned.planning_seconds
        + runs
        + measuring
        + _RAY_SECONDS * bool(open_names and not request.local)
    )

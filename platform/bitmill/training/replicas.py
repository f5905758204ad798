from bitmill.training.exchanges.federated import Federated
from bitmill.training.experiment import Experiment
from bitmill.training.federated.replica import FederatedReplica
from bitmill.training.post_training import PostTrainingReplica
from bitmill.training.probing import ProbeReplica
from bitmill.training.replica import Replica


def replica_class(experiment: Experiment) -> type[Replica]:
    """It decides what the loop's step is: a gradient step, a round, a block's rounding or a fit."""
    if not experiment.recipe.trains:
        return PostTrainingReplica if experiment.recipe.converts_classifier else ProbeReplica
    return FederatedReplica if isinstance(experiment.exchange, Federated) else Replica

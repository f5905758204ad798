from bitmill.exchanges.federated import Federated
from bitmill.experiment.schema import Experiment
from bitmill.training.replicas.calibrating import PostTrainingReplica
from bitmill.training.replicas.federated.replica import FederatedReplica
from bitmill.training.replicas.probing import ProbeReplica
from bitmill.training.replicas.replica import Replica


def replica_class(experiment: Experiment) -> type[Replica]:
    """It decides what the loop's step is: a gradient step, a round, a block's rounding or a fit."""
    if not experiment.recipe.trains:
        return PostTrainingReplica if experiment.recipe.converts_classifier else ProbeReplica
    return FederatedReplica if isinstance(experiment.exchange, Federated) else Replica

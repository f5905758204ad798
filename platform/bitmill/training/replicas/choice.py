from bitmill.experiment.schema import Experiment
from bitmill.training.replicas.computing import ComputingReplica
from bitmill.training.replicas.federated.replica import FederatedReplica
from bitmill.training.replicas.replica import Replica


def replica_class(experiment: Experiment) -> type[Replica]:
    """It decides what the loop's step is: a gradient step, a round, or one of the recipe's own."""
    if not experiment.uses("optimizer"):
        return ComputingReplica
    return FederatedReplica if experiment.is_federated else Replica

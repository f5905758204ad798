from bitmill.training.exchanges.federated import Federated
from bitmill.training.experiment import Experiment
from bitmill.training.federated.replica import FederatedReplica
from bitmill.training.post_training import PostTrainingReplica
from bitmill.training.replica import Replica


def replica_class(experiment: Experiment) -> type[Replica]:
    """It decides what a step of the loop is: a gradient step, a federated round, or a block's rounding."""
    if not experiment.recipe.trains:
        return PostTrainingReplica
    return FederatedReplica if isinstance(experiment.exchange, Federated) else Replica

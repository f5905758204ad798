from bitmill.config.settings import Registry
from bitmill.training.exchanges.allreduce import AllReduce
from bitmill.training.exchanges.exchange import Exchange
from bitmill.training.exchanges.federated import Federated
from bitmill.training.exchanges.parameter_server import ParameterServer
from bitmill.training.exchanges.ring import Ring

EXCHANGES: Registry[Exchange] = Registry("exchange", [AllReduce, ParameterServer, Ring, Federated])

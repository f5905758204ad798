from bitmill.config.settings import Registry
from bitmill.exchanges.allreduce import AllReduce
from bitmill.exchanges.exchange import Exchange
from bitmill.exchanges.federated import Federated
from bitmill.exchanges.parameter_server import ParameterServer
from bitmill.exchanges.ring import Ring

EXCHANGES: Registry[Exchange] = Registry("exchange", [AllReduce, ParameterServer, Ring, Federated])

"""How Train's workers form torch's process group.

Train's controller loads this module, and starts seconds sooner for finding no torch at its top.
"""

import os
import socket
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig

from bitmill.cluster.environment import EMBEDDED_FOLDER

# As Ray's own. NCCL meets through the store at its first collective, when a worker may still be loading data.
_TIMEOUT = timedelta(minutes=30)


class _Rendezvous(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # An embedded Ray uses a private file, since torch's TCP store listens on every interface.
        folder = backend_config.private_folder
        place = (
            f"{folder}/rendezvous-{uuid.uuid4().hex}"
            if folder
            else worker_group.execute_single(0, _free_address)
        )
        worker_group.execute(_join_group, backend=backend_config.backend, place=place)


@dataclass
class RendezvousConfig(BackendConfig):
    backend: str
    private_folder: str | None

    @classmethod
    def on(cls, device: str) -> Any:
        return cls("nccl" if device == "cuda" else "gloo", os.environ.get(EMBEDDED_FOLDER))

    @property
    def backend_cls(self) -> type[Backend]:
        return _Rendezvous


def _free_address() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.bind((host, 0))
        return host, listener.getsockname()[1]


def _join_group(backend: str, place: str | tuple[str, int]) -> None:
    from torch import distributed

    context, own_address = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=str(context.get_local_rank()))
    # gloo would use the hostname's address, which on Debian and Ubuntu is one that no other node can reach.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own_address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    store = (
        distributed.FileStore(place, size)
        if isinstance(place, str)
        else distributed.TCPStore(*place, size, rank == 0, _TIMEOUT)
    )
    store.set_timeout(_TIMEOUT)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)

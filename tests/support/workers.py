"""Long-lived processes that run the real loop in a real gloo group.

A TorchTrainer takes seconds to start, so the many cases that need several workers but not
Ray run here. The tests marked `ray` cover the same loop on Ray Train.
"""

import multiprocessing
import os
import pickle
import sys
import uuid
from contextlib import closing
from datetime import timedelta
from functools import cached_property

import torch

from bitmill.config.sources import read_source
from bitmill.exchanges.exchange import LocalServer
from bitmill.exchanges.group import WorkerGroup
from bitmill.execution.attempts import ActiveRun
from bitmill.planning.planner import Planner
from bitmill.runs.placement import Placement
from bitmill.training.loop import train
from support.experiments import TINY

# Each process is a fork of one that has done the slow imports.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["bitmill.planning.planner", "bitmill.training.loop", "torch._dynamo"])
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class GlooServer(LocalServer):
    """Carries the users' messages to the leader's aggregators over gloo. Each worker counts as a node."""

    def __init__(self, group, shards, folder):
        super().__init__(shards)
        self.group, self.unsent, self.file = group, [], folder / ".layout"

    def open(self, aggregator, timeout_seconds):
        super().open(aggregator, timeout_seconds)
        self.file.write_bytes(pickle.dumps(self.layout))

    @cached_property
    def layout(self):
        return pickle.loads(self.file.read_bytes())

    def send(self, bucket, turn, user, message, is_last):
        self.unsent.append((bucket, turn, user, bytes(message), is_last))

    def replies(self):
        while self.unsent:
            own, self.unsent = self.unsent, []
            if self.group.leads:
                yield from self._answer(own)
            else:
                self.group.send(own, 0)
                yield from self.group.receive(0)

    def _answer(self, sent):
        ranks = []  # In a federated round, the last workers may have no users.
        while {user for _, _, user, *_ in sent} != set(self.layout.senders(sent[0][1])):
            ranks.append(len(ranks) + 1)
            sent += self.group.receive(ranks[-1])
        for each in sent:
            super().send(*each)
        replies = list(super().replies())[::-1]  # Real ones come in any order.
        for rank in ranks:
            self.group.send(replies, rank)
        return replies


def _serve(rank, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    os.fsync = lambda descriptor: None  # As in conftest.py.
    torch.set_num_threads(1)
    while order := connection.recv():
        job, rendezvous, os.environ["BITMILL_DATA"] = order
        group = WorkerGroup(rank, job.placement.workers)
        torch.distributed.init_process_group(
            "gloo", f"file://{rendezvous}", timedelta(seconds=60), group.size, rank
        )
        try:
            train(
                job, group, GlooServer(group, job.experiment.exchange.server_count(group.size), job.scratch)
            )
            connection.send(None)
        except Exception as error:
            connection.send(repr(error))
        finally:
            torch.distributed.destroy_process_group()


class WorkerPool:
    def __init__(self, size):
        pipes = [FORKS.Pipe() for _ in range(size)]
        self.connections = [ours for ours, _ in pipes]
        self.processes = [
            FORKS.Process(target=_serve, args=(rank, theirs), daemon=True)
            for rank, (_, theirs) in enumerate(pipes)
        ]

    def __enter__(self):
        for process in self.processes:
            process.start()
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.join()

    def train(self, workers, out="runs", **settings):
        plan = Planner(read_source(TINY | settings | {"workers": workers}), out).plan()
        with closing(ActiveRun(plan)) as run:
            list(run.train(self._host, Placement(workers, 1, "cpu")))
        return run.summary

    def _host(self, job):
        connections = self.connections[: job.placement.workers]
        rendezvous = job.attempt.folder.path / f".{uuid.uuid4().hex}"
        for connection in connections:
            connection.send((job, rendezvous, os.environ["BITMILL_DATA"]))
        if errors := [error for error in [connection.recv() for connection in connections] if error]:
            raise RuntimeError(errors)
        return ()

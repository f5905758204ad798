"""Flower's side of federated_speed.py, which runs it with a Python that has flwr.

Each client actor loads the normalised images and builds the network once, since it imports this by name.
"""

import json
import os
import time
from functools import cache
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch import Tensor, nn
from torch.nn import functional

JOB = json.loads(os.environ["FLOWER_ROUNDS"])
client, server = ClientApp(), ServerApp()


@cache
def network() -> nn.Module:
    torch.set_num_threads(1)
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))


@cache
def holdings() -> list[tuple[Tensor, Tensor]]:
    return torch.load(JOB["images"], weights_only=True)


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (images, labels) = network(), holdings()[int(context.node_config["partition-id"])]
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), lr=JOB["lr"], fused=True)
    order, losses = torch.randperm(len(labels)), []
    for inputs, targets in zip(
        *(each[order].split(JOB["batch_size"]) for each in (images, labels)), strict=True
    ):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    metrics = MetricRecord({"num-examples": len(labels), "loss": torch.stack(losses).mean().item()})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message
    )


@server.main()
def serve(grid: Grid, context: Context) -> None:
    if JOB["poll_seconds"]:
        grid.pull_interval = JOB["poll_seconds"]
    ends: list[float] = []
    strategy = FedAvg(JOB["participation"], fraction_evaluate=0.0, min_available_nodes=JOB["users"])
    result = strategy.start(
        grid,
        ArrayRecord(network().state_dict()),
        JOB["rounds"],
        evaluate_fn=lambda number, arrays: ends.append(time.perf_counter()),
    )
    loss = result.train_metrics_clientapp[JOB["rounds"]]["loss"]
    Path(JOB["result"]).write_text(json.dumps({"ends": ends[1:], "loss": loss}))


def main() -> None:
    backend = {"init_args": {"num_cpus": 2}, "client_resources": {"num_cpus": 1, "num_gpus": 0.0}}
    run_simulation(server, client, JOB["users"], backend_config=backend)

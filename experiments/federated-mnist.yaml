# The FedAvg paper's first table: its 2NN on MNIST, with 10 of 100 users a round, until it scores 97%.
# The variant stc is the compressed setting that uploaded least on validation.
# The manual's figures are from: bitmill sweep federated-mnist threads=1 --local
data: mnist
model: mlp-200-200
optimizer: {name: sgd, lr: 0.1, momentum: 0, weight_decay: 0}
schedule: constant
batch_size: 10
epochs: 70
exchange: {name: federated, users: 100, participation: 0.1, local_epochs: 1}
validation: {per_epoch: 10}
target: {val/top1: 97}
stop_at_target: true
sweep:
  variants:
    iid: {}
    shards: {exchange.partition: shards, optimizer.lr: 0.05}
    stc:
      schedule: {name: cosine, end_lr: 0.005}
      epochs: 20
      optimizer.lr: 0.035
      exchange.local_epochs: 3
      exchange.compressor: {name: stc, ratio: 200}
      exchange.bypass_size: 0
      exchange.residual_weight: 0.85
      exchange.server_optimizer.lr: 5
  baseline: iid
  metric: target/bytes/up
  seeds: 3

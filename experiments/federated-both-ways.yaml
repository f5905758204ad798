# The bytes, up and down together, until the 2NN of federated-mnist scores 97%.
# The variant fedavg is that file's iid. The settings of both-ways were chosen on validation.
# The manual's figures are from: bitmill sweep federated-both-ways threads=1 --local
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
    fedavg: {}
    fedavg-2-epochs: {exchange.local_epochs: 2}    # as much local work as both-ways
    both-ways:
      schedule: {name: cosine, end_lr: 0.01}
      epochs: 20
      optimizer.lr: 0.05
      exchange.local_epochs: 2
      exchange.compressor: {name: stc, ratio: 100}
      exchange.two_phase: true
      exchange.bypass_size: 0
      exchange.residual_weight: 0.85
      exchange.server_optimizer.lr: 3
  baseline: fedavg
  metric: target/bytes
  seeds: 3

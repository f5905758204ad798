# Every compressor at its defaults on MNIST, and the variants that need settings of their own.
# Only the vote has a learning rate of its own, so the scores are starting points.
data: mnist
model: fcn
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
epochs: 3
batch_size: 256
exchange: {name: parameter-server, users: 8}
sweep:
  variants:
    none: {}
    qsgd: {exchange.compressor: qsgd}
    hsq: {exchange.compressor: hsq}
    sign: {exchange.compressor: sign}
    topk: {exchange.compressor: topk}
    randomk: {exchange.compressor: randomk}
    terngrad: {exchange.compressor: terngrad}
    powersgd: {exchange.compressor: powersgd}
    topk with feedback:
      exchange: {compressor: topk, error_feedback: true}
    majority vote:
      exchange.compressor: {name: sign, form: vote}
      optimizer: {lr: 1e-3, momentum: 0}
  baseline: none
  seeds: 3

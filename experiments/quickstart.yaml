# What do top-k gradients cost a small CNN on the built-in digits? Runs in seconds, offline.
data: digits
model: cnn
optimizer: {name: adam, lr: 1e-2}
epochs: 8
batch_size: 64
exchange:
  name: parameter-server
  users: 4
  compressor: {name: topk, ratio: 32}
  error_feedback: true
sweep:
  space:
    exchange.compressor: [none, {name: topk, ratio: 32}, {name: topk, ratio: 1024}]
  seeds: 2

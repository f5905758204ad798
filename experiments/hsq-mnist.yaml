# The HSQ authors' MNIST experiment: eight users, uncompressed against QSGD and HSQ.
# As in their code, the best epoch is chosen on the test images.
data: {name: mnist, val_size: 0}
model: fcn
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
schedule: constant
epochs: 20
batch_size: 256
exchange: {name: parameter-server, users: 8}
sweep:
  space:
    exchange.compressor:
      - none
      - {name: qsgd, magnitude_bits: 4, segment: 512}
      - {name: hsq, segment: 8}
      - {name: hsq, segment: 16}
  seeds: 3

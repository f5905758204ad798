# How little can eight users upload while they train an MLP on MNIST, within 1 point?
data: mnist
model: fcn
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
epochs: 4
batch_size: 256
exchange: {name: parameter-server, users: 8}
minimize: {cost: bytes/up, within: 1}

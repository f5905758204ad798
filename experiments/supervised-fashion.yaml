# A small CNN on Fashion-MNIST, with two DDP workers.
data: fashion-mnist
model: cnn
optimizer: {name: adam, lr: 3e-3}
schedule: {name: step, milestones: [2]}
epochs: 3
batch_size: 128
workers: 2

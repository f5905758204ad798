# A small CNN on Fashion-MNIST, with two DDP workers.
data: fashion-mnist
model: cnn
optimizer: {name: adam, lr: 3e-3}
schedule: cosine
epochs: 3
batch_size: 128
workers: 2

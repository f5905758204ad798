# When should the learning rate drop? An MLP on Fashion-MNIST.
data: fashion-mnist
model: mlp-300-100
optimizer: {name: adam, lr: 3e-3}
schedule: step
epochs: 12
batch_size: 256
sweep:
  space:
    schedule.milestones: [[3], [6], [9], [6, 9], [12]]
  seeds: 3

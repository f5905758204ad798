# An MLP on Fashion-MNIST whose layers turn binary one by one. Its sweep compares orders with float.
recipe: {name: binarized, epochs_per_layer: 3, order: forward}
data: fashion-mnist
model: mlp-300-100
optimizer: {name: adam, lr: 3e-3}
schedule: {name: step, milestones: [9], gamma: 0.1}
epochs: 12
batch_size: 256
sweep:
  variants:
    float: {recipe: supervised}
    forward: {}
    reverse: {recipe.order: reverse}
    all: {recipe.order: all}
    ascending: {recipe.order: ascending}
  baseline: float
  seeds: 3

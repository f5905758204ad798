# How long should each layer of a binary MLP train before the next turns binary?
recipe: binarized
data: fashion-mnist
model: mlp-300-100
optimizer: {name: adam, lr: 3e-3}
schedule: {name: step, milestones: [9]}
epochs: 12
batch_size: 256
sweep:
  variants:
    all at once: {recipe.order: all}
    1 epoch a layer: {recipe.epochs_per_layer: 1}
    2 epochs a layer: {recipe.epochs_per_layer: 2}
    4 epochs a layer: {recipe.epochs_per_layer: 4}
  baseline: all at once
  seeds: 3

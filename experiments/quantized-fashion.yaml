# A small CNN on Fashion-MNIST with weights and activations of 4 and 2 bits, against float.
recipe: {name: quantized, bits: 4}
data: fashion-mnist
model: cnn
optimizer: {name: sgd, lr: 0.05, weight_decay: 1e-4}
schedule: cosine
epochs: 4
batch_size: 128
sweep:
  space:
    recipe.bits: [32, 4, 2]
  seeds: 3

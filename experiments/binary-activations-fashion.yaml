# A small Bi-Real Net on Fashion-MNIST, with binary weights and activations, for the XNOR engine.
# Its first and last layers and its two shortcut convolutions stay float.
recipe: {name: binarized, activations: binary, order: all}
data: fashion-mnist
model: bireal8
optimizer: {name: adam, lr: 5e-3}
schedule: cosine
epochs: 8
batch_size: 128
sweep: {seeds: 3}

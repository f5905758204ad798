# How small can a CNN for the built-in digits be? Runs in under a minute, offline.
data: digits
model: cnn
optimizer: {name: adam, lr: 1e-2}
epochs: 8
batch_size: 64
minimize: {cost: model_bytes}

# How small can a CNN for the built-in digits be? Runs in about a minute, offline.
# The 360 test images cannot show a loss of 1 point, so this allows 4.
data: digits
model: cnn
optimizer: {name: adam, lr: 1e-2}
epochs: 8
batch_size: 64
minimize: {cost: model_bytes, within: 4}

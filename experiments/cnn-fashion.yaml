# A small float CNN on Fashion-MNIST: the model that post-training-fashion quantizes, and a teacher.
data: fashion-mnist
model: cnn
optimizer: {name: adam, lr: 3e-3}
schedule: {name: cosine, per_step: true}
epochs: 5
batch_size: 128

# Eight users send top-k gradients to the parameter server, on Fashion-MNIST.
data: fashion-mnist
model: fcn
optimizer: {name: sgd, lr: 0.02, weight_decay: 5e-4}
schedule: cosine
epochs: 10
batch_size: 256
workers: 2
exchange:
  name: parameter-server
  users: 8
  compressor: {name: topk, ratio: 256}
  error_feedback: true

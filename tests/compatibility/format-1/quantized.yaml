{
  "data": {
    "name": "synthetic",
    "size": 100,
    "image_size": 4,
    "channels": 1,
    "classes": 3
  },
  "model": "fcn",
  "optimizer": {
    "name": "sgd",
    "lr": 0.05
  },
  "epochs": 3,
  "batch_size": 24,
  "threads": 1,
  "device": "cpu",
  "recipe": {
    "name": "quantized",
    "calibration_batches": 2,
    "layer_bits": {
      "first": 4
    }
  }
}

{
  "data": {
    "name": "folder",
    "image_size": 8,
    "val_size": 6,
    "root": "photos"
  },
  "model": "net.py:build",
  "optimizer": {
    "name": "sgd",
    "lr": 0.05
  },
  "epochs": 3,
  "batch_size": 8,
  "threads": 1,
  "device": "cpu",
  "init_from": "photos.yaml",
  "recipe": {
    "name": "post-training",
    "bits": 4,
    "layer_bits": {
      "first": 4,
      "last": 4
    },
    "calibration_images": 32
  }
}

{
  "data": {
    "name": "digits",
    "train_size": 100,
    "val_size": 50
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
  "minimize": {
    "within": 40,
    "seeds": 2,
    "search_seeds": 2,
    "ladder": {
      "4 bits": {
        "init_from": "baseline",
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
    }
  }
}

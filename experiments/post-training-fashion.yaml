# The float CNN of cnn-fashion, quantized without training. That run is trained first.
extends: cnn-fashion.yaml
init_from: cnn-fashion.yaml
recipe: {name: post-training, bits: 4, activation_bits: 8, rounding: learned}
sweep:
  variants:
    float: {recipe.bits: 32, recipe.activation_bits: 32, recipe.rounding: nearest}
    nearest: {recipe.rounding: nearest}
    learned: {}
  baseline: float
  seeds: 3

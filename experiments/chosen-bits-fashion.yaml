# Do chosen bits beat the same bits everywhere, at equal bytes? The weights of cnn-fashion, without training.
# Each budget is the length of the packed file above it, and 100 bytes. Inputs stay float, so that only weights differ.
extends: cnn-fashion.yaml
init_from: cnn-fashion.yaml
recipe: {name: post-training, activation_bits: 32, rounding: learned}
sweep:
  variants:
    2-bit: {recipe.layer_bits: {"*": 2}}
    chosen-as-2-bit: {recipe.max_bytes: 19240}
    3-bit: {recipe.layer_bits: {"*": 3}}
    chosen-as-3-bit: {recipe.max_bytes: 26058}
    2-bit-with-8-bit-ends: {recipe.bits: 2}
    chosen-as-with-ends: {recipe.max_bytes: 42868}
  baseline: 3-bit
  seeds: 3

# The ResNet-18 of finetune-photos with 4-bit weights, without training.
# Name your photos with data.root=FOLDER, and that experiment's run with init_from=RUN.
extends: finetune-photos.yaml
recipe: {name: post-training, bits: 4, activation_bits: 8, rounding: learned, rounding_steps: 250}

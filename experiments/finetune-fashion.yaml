# Pre-train without labels, then fine-tune at 4 bits on 1,000 labelled images. Add --export model.safetensors.
# It uses 6,000 labels in all, since 5,000 more pick its epoch.
# The manual's figures are from: bitmill sweep finetune-fashion threads=1 --local
init_from: simsiam-fashion.yaml
recipe: {name: quantized, bits: 4, calibration_batches: 15}
data: {name: fashion-mnist, train_size: 1000, augment: {crop_padding: 1, flip: true}}
model: cnn
optimizer: {name: adamw, lr: 1e-3}
schedule: cosine
epochs: 20
batch_size: 64
sweep:
  variants:
    pre-trained: {}
    scratch: {init_from: null}
  baseline: scratch
  seeds: 3

# A pretrained ResNet-18 on a few hundred of your own photos. Name them with data.root=FOLDER.
# It keeps the last epoch, since the one that 30 validation photos would pick is a matter of luck.
# The manual's figures have data.crop_pct=null. Those with a label budget also have data.label_choice=typical
# and epochs=30, and for 20 labels batch_size=10.
data: {name: folder, image_size: 128, val_size: 30, augment: {min_area: 0.35, flip: true}}
model: {name: timm/resnet18.a1_in1k, pretrained: true}
optimizer: {name: adamw, lr: 1e-3}
schedule: {name: cosine, per_step: true, warmup_share: 0.2}
epochs: 15
batch_size: 16
validation: {keep: last}

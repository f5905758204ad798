# How many of your photos need a label, and which? Name them with data.root=FOLDER.
# Each run fits a last layer to the same cached features of a pretrained ResNet-18.
# The manual's figures have data.crop_pct=null threads=1 --local, and for one column recipe=label-propagation.
recipe: logistic-probe
data: {name: folder, image_size: 128, val_size: 30}
model: {name: timm/resnet18.a1_in1k, pretrained: true}
checkpoints: {enabled: false}
sweep:
  space:
    data.label_budget: [10, 20, 40, 80, 160]
  variants:
    uniform: {data.label_choice: uniform}
    typical: {data.label_choice: typical}
  baseline: uniform
  seeds: 10

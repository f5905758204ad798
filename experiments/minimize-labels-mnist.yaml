# Can a CNN for MNIST do with 20 times fewer labels, or fewer still, within 1 point?
# Each budget trains for as many steps as the baseline, whose augmentation and rate suit all 60,000 labels best.
# The built-in ladder would also try FixMatch, which takes four times as long.
data: {name: mnist, augment: {crop_padding: 2}}
model: cnn
optimizer: {name: adam, lr: 3e-3}
schedule: {name: cosine, per_step: true}
epochs: 2
batch_size: 64
minimize:
  cost: labels
  within: 1
  ladder:
    strong views:
      data.label_choice: uniform
      data.augment.strong_share: 0.5
      data.augment.strong_views:
        choices: [rotate, shear-x, shear-y, translate-x, translate-y, brightness]
        strength: 0.7
      optimizer.lr: 1e-2
      steps_per_epoch: 859
  space:
    data.label_budget: [3000, 1500, 600]

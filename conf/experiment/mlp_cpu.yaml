# @package _global_
# The usual recipe, an MLP into a frozen decoder, with about as much arithmetic as mimi_cpu. It is there to compare
# with: on a few hours of speech it does not learn to listen.
defaults:
  - override /projector: mlp

data:
  path: ???

stages:
  projector:
    steps: 200
    batch_s: 50.0
    validate_every: 200
    noise: {frame_mask: 0.0, mask_s: 0.08, token: 0.0, additive: 0.0, tempo: 0.0}
  lora: {steps: 0}

# @package _global_
# Gemma-3-270M, fully fine-tuned on the published ThinkSpark shards, on one GPU. The optimiser and the size of a step
# (about 64 clips, for about three passes) follow the recipe published with the shards.
defaults:
  - override /decoder: gemma3
  - override /projector: mlp

data:
  path: anuj-inavlabs/kupe-thinkspark-270m-phase1-data
  validation_clips: 256

projector:
  ctc_head: true
  encoder: {width: 640, layers: 4, dropout: 0.1}

stages:
  ctc: {steps: 2000, batch_s: 512.0, validate_every: 1000}
  lora: {steps: 0}
  full:
    steps: 7764
    batch_s: 512.0
    validate_every: 647
    patience: 4
    lr: {encoder: 2.0e-4, projector: 2.0e-4, decoder: 2.0e-4}

optim:
  warmup: 0.03

trainer:
  checkpoint_every: 647

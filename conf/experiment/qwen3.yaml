# @package _global_
# The usual recipe for a large corpus: GLM-ASR's encoder, an MLP and Qwen3-0.6B, on one GPU.
# Make the shards with `tiny-audio prepare frontend=glm_asr`.
defaults:
  - override /decoder: qwen3
  - override /projector: mlp

data:
  path: ???
  validation_clips: 256

projector:
  encoder: {width: 1024}

stages:
  projector: {steps: 4000}
  lora:
    steps: 8000
    batch_s: 256.0
    validate_every: 1000
    patience: 3
    lr: {projector: 2.0e-4, lora: 2.0e-4}
    noise: {token: 0.0, additive: 0.0}

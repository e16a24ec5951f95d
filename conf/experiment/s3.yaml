# @package _global_
# CosyVoice2's tokens and speaker vector. Make the shards with `tiny-audio prepare frontend=s3`.
defaults:
  - mimi_cpu
  - _self_

data:
  path: ???

projector:
  encoder: {rate_hz: 25.0, kernel: 5, id_dim: 64}

# @package _global_
# A few hours of Mimi shards, on two CPU cores.
data:
  path: ???

projector:
  encoder: {width: 256, layers: 3, dropout: 0.15}

stages:
  ctc:
    steps: 1800
    batch_s: 200.0
    validate_every: 900
    lr: {encoder: 5.0e-3}
    weight_decay: 0.2
    noise: {frame_mask: 0.03, token: 0.3, additive: 0.3}
  lora:
    steps: 200
    batch_s: 50.0
    validate_every: 200
    noise: {frame_mask: 0.03, token: 0.2, additive: 0.3}

lora:
  targets: [q_proj, k_proj, v_proj, o_proj]

decoding:
  decoder_weight: 0.75
  char_bonus: 0.8

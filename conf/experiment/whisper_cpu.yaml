# @package _global_
# A few hours of Whisper's frames, or another continuous encoder's, on two CPU cores.
data:
  path: ???

projector:
  encoder: {rate_hz: 25.0, width: 256, layers: 3, dropout: 0.15}

stages:
  ctc:
    steps: 2600
    batch_s: 150.0
    validate_every: 1300
    lr: {encoder: 4.0e-3}
    weight_decay: 0.2
    noise: {frame_mask: 0.15, mask_s: 0.06, token: 0.0, additive: 0.6, tempo: 0.15}
  lora:
    steps: 200
    batch_s: 50.0
    validate_every: 200
    noise: {frame_mask: 0.2, mask_s: 0.06, token: 0.0, additive: 0.8, tempo: 0.15}

lora:
  targets: [q_proj, k_proj, v_proj, o_proj]

# This head is surer of itself than it should be.
decoding:
  decoder_weight: 1.0
  char_bonus: 1.0
  mask_below: 0.999

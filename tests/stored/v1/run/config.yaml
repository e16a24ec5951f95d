output_dir: run
resume: false
init: null
seed: 0
wandb: false
prompt: Transcribe the speech to text
data:
  path: shards
  weights: null
  temperature: 1.0
  validation_share: 0.02
  validation_clips: 2
  text: plain
  tags: false
  augment:
    noise_dir: null
    reverb_dir: null
stages:
  ctc:
    steps: 200
    batch_s: 16
    validate_every: 200
    patience: null
    lr:
      encoder: 0.01
    weight_decay: 0.1
    ctc_weight: 1.0
    noise:
      frame_mask: 0.05
      mask_s: 0.08
      token: 0.1
      additive: 0.5
      tempo: 0.0
  projector:
    steps: 0
    batch_s: 12
    validate_every: 4
    patience: null
    lr:
      encoder: 0.0
      projector: 0.001
    weight_decay: 0.0
    ctc_weight: 0.3
    noise:
      frame_mask: 0.05
      mask_s: 0.08
      token: 0.1
      additive: 0.5
      tempo: 0.0
  lora:
    steps: 4
    batch_s: 12
    validate_every: 4
    patience: null
    lr:
      encoder: 0.0
      projector: 0.001
      lora: 0.001
    weight_decay: 0.0
    ctc_weight: 0.3
    noise:
      frame_mask: 0.05
      mask_s: 0.08
      token: 0.1
      additive: 0.5
      tempo: 0.0
  full:
    steps: 0
    batch_s: 12
    validate_every: 4
    patience: null
    lr:
      encoder: 0.0
      projector: 0.0002
      decoder: 2.0e-05
    weight_decay: 0.1
    ctc_weight: 0.3
    noise:
      frame_mask: 0.05
      mask_s: 0.08
      token: 0.1
      additive: 0.5
      tempo: 0.0
optim:
  betas:
  - 0.9
  - 0.95
  warmup: 0.05
  clip_norm: 1.0
  muon: true
lora:
  rank: 2
  alpha: null
  targets: all-linear
decoding:
  mode: search
  beam: 4
  decoder_weight: 0.1
  char_bonus: 0.5
  mask_below: 0.9
decoder:
  name: decoder
projector:
  ctc_head: true
  encoder:
    rate_hz: 12.5
    width: 32
    layers: 1
    kernel: 3
    dropout: 0.1
    id_dim: 0
  draft:
    beam: 4
    weight: 0.6
    bonus: 0.5
  kind: ctc
  unmasked_share: 0.3
trainer:
  strategy: single
  device: cpu
  precision: fp32
  devices: 1
  num_nodes: 1
  accumulate: 1
  max_steps: null
  checkpoint_every: 3
  log_every: 1

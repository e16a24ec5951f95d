# With no arguments, these settings train the bundled demo.
defaults:
  - quiet_hydra
  - _self_
  - decoder: smollm2
  - projector: ctc
  - trainer: single
  - experiment: null

output_dir: null  # null is a new folder in outputs/
resume: false  # continue the run in output_dir
init: null  # an export to start from; its projector, decoder and prompt replace those named here
seed: 0
wandb: auto  # on when WANDB_PROJECT or WANDB_MODE is set, or in a sweep; true or false to decide
prompt: Transcribe the speech to text

data:
  path: ${demo:shards}  # a folder, a file or a hub data set, or a list of them: [A,B]
  weights: null  # each path's share of the audio; null follows their hours
  temperature: 1.0  # above 1, languages with fewer hours are drawn more often
  validation_share: 0.02  # held out by hash, unless the shards have a validation split
  validation_clips: 32  # the most that a validation decodes
  text: plain  # lower case without punctuation; or verbatim
  tags: false  # learn to write the <en>...</en> tags of code-switched pairs
  augment:  # for shards that store audio; null for none
    noise_dir: null
    reverb_dir: null

# Stages run in this order, and one with no steps is skipped. Only parts with a rate above 0 learn.
stages:
  ctc:  # the encoder and its CTC head alone; the decoder does not run
    steps: 400
    batch_s: 80.0  # seconds of audio in an optimiser step, over all ranks and accumulation
    validate_every: 200
    patience: null  # stop after this many validations without a better WER
    lr: {encoder: 3.0e-3}
    weight_decay: 0.1
    ctc_weight: 1.0
    noise: {frame_mask: 0.05, mask_s: 0.08, token: 0.1, additive: 0.5, tempo: 0.0}
  projector:
    steps: 0
    batch_s: ${stages.lora.batch_s}
    validate_every: ${stages.lora.validate_every}
    patience: null
    lr: {encoder: 0.0, projector: 1.0e-3}
    weight_decay: 0.0
    ctc_weight: ${stages.lora.ctc_weight}
    noise: ${stages.lora.noise}
  lora:
    steps: 80
    batch_s: 30.0
    validate_every: 80
    patience: null
    lr: {encoder: 0.0, projector: 1.0e-3, lora: 1.0e-3}
    weight_decay: 0.0
    ctc_weight: 0.3  # of the CTC loss beside the decoder's, where the encoder learns
    noise: {frame_mask: 0.05, mask_s: 0.08, token: 0.1, additive: 0.5, tempo: 0.0}
  full:  # every weight of the decoder, kept in fp32
    steps: 0
    batch_s: ${stages.lora.batch_s}
    validate_every: ${stages.lora.validate_every}
    patience: null
    lr: {encoder: 0.0, projector: 2.0e-4, decoder: 2.0e-5}
    weight_decay: 0.1
    ctc_weight: ${stages.lora.ctc_weight}
    noise: ${stages.lora.noise}

optim:
  betas: [0.9, 0.95]
  warmup: 0.05  # share of a stage's steps
  clip_norm: 1.0
  muon: true  # for the matrices of an encoder with a CTC head; all else uses AdamW

lora:
  rank: 16
  alpha: null  # null is twice the rank
  targets: all-linear  # or a list of layer names

decoding:  # used in validation, and stored in the export
  mode: search  # search, greedy or ctc
  beam: 6
  decoder_weight: 0.6  # of the decoder, or with mode=ctc of the token frequencies, against the CTC head
  char_bonus: 0.5
  mask_below: 0.9  # a search shows the decoder a gap for each draft token less likely than this

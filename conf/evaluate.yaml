defaults:
  - quiet_hydra
  - data: demo  # several, as data=ami,peoples, run in turn
  - _self_

model: null  # an export, a training run, a hub id or a transformers recogniser; null is the latest export in outputs/
baseline: null  # an earlier evaluation's folder, to pair with
output_dir: null  # null is a new folder in outputs/; the folder of an interrupted run resumes it

# null keeps the export's own value.
decoding:
  mode: null  # search, greedy or ctc
  beam: null
  decoder_weight: null
  char_bonus: null
  mask_below: null

# null keeps the default in tiny_audio.inference.chunking.ChunkOptions.
chunking:
  max_s: null
  min_s: null
  frame_s: null
  silence_rms: null
  speech_percentile: null
  room_tone_db: null
  speech_test: null
  lull_db: null
  lull_s: null
  quiet_dbfs: null

scoring:
  normalizer: auto
  unit: auto
  resamples: 10000
  seed: 0

batch_s: 300.0  # seconds of audio given to the model at a time, and the most that an interruption loses
device: auto
precision: auto
wandb: auto

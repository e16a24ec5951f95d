defaults:
  - frontend: mimi
  - quiet_hydra
  - _self_

source: ???  # a manifest, a corpus's folder, a hub data set, or a list of them: [A,B]
output_dir: null  # run the same command with the same folder to resume

name: null  # a data set's config
split: null
files: null  # a pattern that picks a data set's files, in place of `name`
language: null  # for clips that name none
columns: {}  # such as +columns.text=raw_transcription
limit: null  # the size of a seeded sample
seed: 0

store: frames  # or audio: FLAC, for a front end that runs during training
reuse_tokens: true  # with frontend=s3, import the tokens beside pcm24k.i16
precision: auto  # of a continuous encoder: bf16 where the hardware is fast at it, else fp32
min_duration_s: 0.1
max_duration_s: 30.0
keep_empty_text: false
shard_clips: 500  # also the most that a kill loses

originals: true  # false keeps only what is made below
copies: 0  # augmented copies of each training clip
noise_clips: 0  # clips of noise alone, with empty text
augment:
  noise_dir: null
  reverb_dir: null  # impulse responses
  # Add any other field of Augmenter with a plus: +augment.snr_db=[0,20]
pairs:
  enabled: false
  count: 4000
  min_s: 1.0
  max_s: 6.5
  english_share: 0.5
  sentence_gap_s: 0.45
  comma_gap_s: 0.25
  word_gap_s: 0.2

# These do not change the shards, so they may differ when resuming.
max_reject_share: 0.1
device: auto
workers: 4  # decoding threads
rank: null  # null reads torchrun's or SLURM's
world_size: null

# LibriSpeech test-clean.
path: openslr/librispeech_asr
name: clean
split: test
files: null
language: en
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

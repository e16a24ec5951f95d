# Hears audio as the published ThinkSpark shards did.
kind: mimi
model: kyutai/mimi
resampler: linear
num_codebooks: 1
energy: true
pitch: nccf
speaker_model: null

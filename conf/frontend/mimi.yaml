kind: mimi
model: kyutai/mimi
resampler: soxr
num_codebooks: 1
energy: true
pitch: autocorrelation
speaker_model: null

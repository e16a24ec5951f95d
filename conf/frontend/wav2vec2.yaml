kind: wav2vec2
model: facebook/wav2vec2-base-960h
energy: false
pitch: null
speaker_model: null

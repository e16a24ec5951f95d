kind: whisper
model: openai/whisper-base
energy: false
pitch: null
speaker_model: null

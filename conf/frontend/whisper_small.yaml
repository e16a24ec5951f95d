kind: whisper
model: openai/whisper-small
energy: false
pitch: null
speaker_model: null

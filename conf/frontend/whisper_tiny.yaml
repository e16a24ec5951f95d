kind: whisper
model: openai/whisper-tiny
energy: false
pitch: null
speaker_model: null

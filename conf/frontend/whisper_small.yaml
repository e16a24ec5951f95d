kind: whisper
model: openai/whisper-small
energy: false
pitch: null

kind: s3
model: FunAudioLLM/CosyVoice2-0.5B
batch_graph: false
energy: false
pitch: null
speaker_model: ${.model}

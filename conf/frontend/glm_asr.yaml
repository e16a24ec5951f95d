kind: glm_asr
model: zai-org/GLM-ASR-Nano-2512
energy: false
pitch: null
speaker_model: null

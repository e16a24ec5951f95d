kind: granite
model: ibm-granite/granite-speech-3.3-2b
energy: false
pitch: null
speaker_model: null

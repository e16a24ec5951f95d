kind: granite5
model: ibm-granite/granite-speech-5.0-470m-turboctc
energy: false
pitch: null
speaker_model: null

# Common Voice 17; data.name=hi for Hindi. Mozilla's own hub repositories are empty.
path: fixie-ai/common_voice_17_0
name: en
split: test
files: null
language: ${.name}
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

# AMI meetings on headset microphones; data.name=sdm for one distant microphone.
path: edinburghcstr/ami
name: ihm
split: test
files: null
language: en
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

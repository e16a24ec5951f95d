# People's Speech. Its clips are cut on a fixed grid and open mid-word, hence the lead-in.
path: MLCommons/peoples_speech
name: test
split: test
files: null
language: en
columns: {}
limit: null
seed: 0
lead_in_s: 0.25
held_out: false

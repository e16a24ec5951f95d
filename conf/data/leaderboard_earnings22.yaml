# A set of the Open ASR Leaderboard.
path: hf-audio/open-asr-leaderboard
name: earnings22
split: test
files: null
language: en
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

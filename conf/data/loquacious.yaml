# Loquacious Set; data.split=dev for its development set.
path: speechbrain/LoquaciousSet
name: small
split: test
files: null
language: en
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

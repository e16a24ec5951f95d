# The published ThinkSpark shards have no test split and no audio, so the rows that training holds out are scored.
path: anuj-inavlabs/kupe-thinkspark-270m-phase1-data
name: null
split: null
files: null
language: null
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: true

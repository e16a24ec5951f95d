# The bundled demo's evaluation clips.
path: ${demo:eval.jsonl}
name: null
split: null
files: null
language: null
columns: {}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

# FLEURS English. Its `id` names a sentence that several people read, so ids come from the file names.
path: google/fleurs
name: en_us
split: test
files: parquet-data/${.name}/${.split}-*.parquet
language: ${.name}
columns: {id: null, language: null}
limit: null
seed: 0
lead_in_s: 0.0
held_out: false

# Any source that `tiny-audio prepare` reads. Every preset has these keys.
path: ???
name: null  # a data set's config
split: null
files: null  # a pattern that picks a data set's files, in place of `name`
language: null  # for clips that name none
columns: {}  # such as +data.columns.text=raw_transcription
limit: null  # the size of a sample, which is the same for every system
seed: 0  # of that sample
lead_in_s: 0.0  # silence before each chunk
held_out: false  # `path` holds shards: score the rows that training holds out

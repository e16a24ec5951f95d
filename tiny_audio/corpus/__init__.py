"""Speech corpora: sources, derived clips and the loop that turns them into shards."""

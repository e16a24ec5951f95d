name: google/gemma-3-270m  # gated: accept its terms, then run `hf auth login`

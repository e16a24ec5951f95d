name: google/gemma-3-270m-it  # gated: accept its terms, then run `hf auth login`

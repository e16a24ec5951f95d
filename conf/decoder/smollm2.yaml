name: HuggingFaceTB/SmolLM2-135M-Instruct  # any causal LM's hub id or folder

"""The speech LM: projectors, prompt, decoder and export."""

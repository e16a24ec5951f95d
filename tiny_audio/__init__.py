"""Train and evaluate small speech-LLM recognisers."""

"""Error rates, intervals and reports. Nothing here imports torch."""

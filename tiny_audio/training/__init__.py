"""The Lightning side of training."""

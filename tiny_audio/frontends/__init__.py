"""Front ends: waveform to frames."""

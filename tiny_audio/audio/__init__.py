"""Waveforms: decoding, resampling, levels, prosody and augmentation."""

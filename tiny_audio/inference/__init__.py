"""Frames and recordings to text."""

"""Commands. The only layer that sees Hydra's config objects."""

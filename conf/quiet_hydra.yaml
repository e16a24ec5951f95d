# Shared by every command: Hydra leaves logging alone, and writes only a sweep's settings, out of the way.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/.hydra
    subdir: .

defaults:
  - common/base@_here_
  - _self_

kind: qformer
window: 8  # encoder states
queries: 4  # positions for each window
layers: 2
heads: 8

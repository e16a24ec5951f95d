defaults:
  - common/base@_here_
  - _self_

kind: mlp
hidden_dim: 1024

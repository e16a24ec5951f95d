defaults:
  - common/base@_here_
  - _self_

kind: mixture
hidden_dim: 512
adapters: 4

defaults:
  - common/base@_here_
  - _self_

kind: ctc
unmasked_share: 0.3  # of training clips, whose draft is shown whole
ctc_head: true
encoder:
  width: 192
  layers: 3
  dropout: 0.1
  id_dim: 0

defaults:
  - single
  - _self_

strategy: ddp
devices: auto

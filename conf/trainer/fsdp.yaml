defaults:
  - single
  - _self_

strategy: fsdp
devices: auto

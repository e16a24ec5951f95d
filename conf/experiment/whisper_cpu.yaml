# @package _global_
# A few hours of Mimi shards, on two CPU cores.
data:
  path: ???

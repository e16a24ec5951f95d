# What every projector has.
ctc_head: false  # an auxiliary CTC head: it guides the search and gives word times
encoder:
  rate_hz: 12.5  # frames are stacked down to about this rate
  width: 768
  layers: 0  # convolution blocks
  kernel: 3
  dropout: 0.0
  id_dim: 256  # of a learned embedding of each code, beside the front end's own vector for it
draft:  # the search that gives the ctc projector its draft
  beam: 4
  weight: 0.6
  bonus: 0.5

strategy: single
device: auto  # cpu, cuda or cuda:N
precision: auto  # bf16 where the hardware is fast at it, else fp32
compile: auto  # the decoder's layers and loss; auto is on a GPU, for stages of 1,000 steps or more
graphs: false  # replay the decoder's training passes as CUDA graphs; not yet run on a GPU
devices: 1  # on each node
num_nodes: 1
accumulate: 1  # split each step into this many batches, to save memory
max_steps: null  # a cap on every stage, for a quick trial
checkpoint_every: 200  # steps; one is also written at each validation
log_every: 10

# Every projector at three LoRA ranks.
# Start it with `wandb sweep conf/sweeps/projector_and_rank.yaml`, then run agents with SHARDS set to the path of the shards.
program: train.py
method: grid
metric: {name: val/wer, goal: minimize}
early_terminate: {type: hyperband, min_iter: 3, eta: 2}  # counts validations; the CTC stage has two
parameters:
  projector: {values: [ctc, mlp, mixture, qformer]}
  lora.rank: {values: [4, 16, 64]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=mimi_cpu
  - data.path=${envvar:SHARDS}
  - stages.lora.validate_every=50
  - projector.ctc_head=true
  - ${args_no_hyphens}

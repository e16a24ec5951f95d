# The learning rate of each part.
# Start it with `wandb sweep conf/sweeps/learning_rates.yaml`, then run agents with SHARDS set to the path of the shards.
program: train.py
method: bayes
metric: {name: val/wer, goal: minimize}
early_terminate: {type: hyperband, min_iter: 3, eta: 2}  # counts validations; the CTC stage has two
run_cap: 30
parameters:
  stages.ctc.lr.encoder: {distribution: log_uniform_values, min: 1.0e-3, max: 1.0e-2}
  stages.lora.lr.projector: {distribution: log_uniform_values, min: 1.0e-4, max: 3.0e-3}
  stages.lora.lr.lora: {distribution: log_uniform_values, min: 1.0e-4, max: 3.0e-3}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=mimi_cpu
  - data.path=${envvar:SHARDS}
  - stages.lora.validate_every=50
  - ${args_no_hyphens}

# Resolved by Troupe 0.1.0. Keys that are commented out have no effect in this run.
run:
  dir: "/srv/project/bad-row"
  kind: rl
  steps: 2
  seed: 0
  device: auto
  dtype: auto
  threads: auto
  deterministic: false
  tensorboard: false
  log_samples: text
model:
  path: "/srv/project/base"
  lora:
    rank: 0
    # alpha: auto
    # targets: []
  export_dtype: fp32
data:
  train: "/srv/project/bad-row.jsonl"
  eval: null
  prompt_key: "prompt"
  label_key: "label"
  # messages_key: "messages"
  # completion_key: "completion"
  tools_key: "tools"
  prompt_template: null
  chat_template: false
  chat_template_kwargs: {}
  system_prompt: null
  shuffle: true
  bad_rows: error
reward:
  kind: exact
  # pattern: ""
  # target: 20
  # answer: marked
  # path: null
  # micro_batch_tokens: 2048
  # command: []
  # folder: null
  # files: []
  # url: ""
  # token_env: ""
  # concurrency: 4
  # timeout_seconds: 60.0
  # retries: 2
  # failure_reward: null
  # options: {}
  workers: 1
environment:
  kind: none
  # command: []
  # folder: .
  # timeout_seconds: 60.0
  # options: {}
  # max_turns: 8
  # max_turn_tokens: null
  # observations: auto
  # use_reward: auto
  # concurrency: auto
  # retries: 2
  # failure_reward: null
rollout:
  prompts_per_step: 2
  samples_per_prompt: 2
  max_new_tokens: 2
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  stop: []
  ignore_eos: false
  max_staleness: 2
  filter_uniform: false
  # max_filtered: 10
  kv_on_update: keep
generator:
  engine: paged
  options: {}
  workers: 1
  tensor_parallel: 1
  kv_cache_gb: auto
  max_batch: 64
  quantization: none
algorithm:
  advantage: grpo
  whiten: auto
  loss: ppo
  aggregation: auto
  # clip_low: 0.2
  # clip_high: 0.2
  # dual_clip: 0.0
  entropy_coef: 0.0
  minibatches: 1
  epochs: 1
  # gamma: 1.0
  # lambda: 1.0
  critic_only_steps: 0
  options: {}
  correction:
    kind: token
    cap: 2.0
    # floor: 0.0
    max_staleness: null
  kl:
    coef: 0.0
    # estimator: auto
    # in: loss
  overlong:
    tokens: 0
    # factor: 1.0
policy:
  engine: auto
  options: {}
  workers: 1
  tensor_parallel: 1
  offload: none
  lr: 1.0e-06
  schedule: constant
  warmup_steps: 0
  betas: [0.9, 0.999]
  eps: 1.0e-08
  weight_decay: 0.0
  grad_clip: 1.0
  micro_batch_tokens: 2048
  recompute_activations: false
critic:
  # engine: auto
  # options: {}
  # workers: 1
  # tensor_parallel: 1
  # offload: none
  # lr: 1.0e-05
  # schedule: constant
  # warmup_steps: 0
  # betas: [0.9, 0.999]
  # eps: 1.0e-08
  # weight_decay: 0.0
  # grad_clip: 1.0
  # micro_batch_tokens: 2048
  # recompute_activations: false
  # path: null
  # value_clip: 0.5
  # aggregation: auto
sft:
  # batch_size: 8
  # epochs: 1
  # max_tokens: auto
eval:
  # every: 10
  # samples: 1
  # temperature: 0.0
checkpoint:
  every: 20
  keep: 2
serve:
  # host: "127.0.0.1"
  # port: 8000
  # api_key_file: null
  # model_name: null
  # max_body_mb: 64
  # max_pending: 4096
  # max_models: 8
  # max_samplers: 4
  # session_timeout_seconds: 600.0
cluster:
  launcher: inline
  # pools: {}
  # place: {}
  # colocate: []
  network:
    interface: null
    address: null
    ports: auto
    encrypt: true
  # env: {}
  # setup: ""
  # program: null
  # ssh_options: []
  # slurm_options: []
  # weight_dtype: fp32
  # weight_transport: auto
  # max_restarts: 3
  # join_timeout_seconds: 25.0
  # silence_timeout_seconds: 8.0
  # collective_timeout_seconds: 600.0
  device_memory_gb: auto

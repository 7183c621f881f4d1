name: hopper
provenance: timed on an H100
compute_capability: {min: 900, max: 900}
decode:
  warps: 16
  slots: 8
  slots_in_flight: 2
  max_tokens: 8
  max_activations: 65536
prefill:
  tokens: [16, 32, 48, 64, 96, 128]
  max_splits: 8
  step_cycles: 560
  step_cycles_per_token: 8
  split_cycles: 3500
  split_cycles_per_token: 20

name: hopper
provenance: measured on an H100; `mmq` is carried over from llama.cpp's rows for Q2_0
compute_capability: {min: 900, max: 900}
mmq:
  tiles:
    - {tokens: [8, 16, 32, 64, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true}
decode:
  slots: 8
  slots_in_flight: 2
  early_slots: 8
  copy_bytes: 1800
  max_tokens: 8
  max_activations: 131072
  max_regrouped_tiles: 6
  max_ids_per_expert: 2
prefill:
  tokens: [16, 32, 48, 64, 96, 128]
  max_splits: 8
  step_cycles: 690
  step_cycles_per_token: 7
  tile_cycles_per_token: 36
  split_cycles: 3500
  split_cycles_per_token: 12

# GeForce 30, A10, A40 and Jetson Orin.
name: ampere
provenance: carried over, `mmq` from llama.cpp's rows for Q2_0 and the rest from an H100 that ran the `80-virtual` code; never run on such a GPU
compute_capability: {min: 860, max: 880}
mmq:
  tiles:
    - {tokens: [8, 16, 32, 64, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true}
decode:
  slots: 8
  slots_in_flight: 8
  early_slots: 8
  copy_bytes: 1800
  max_tokens: 8
  max_activations: 131072
  max_regrouped_tiles: 6
  max_ids_per_expert: 2
prefill:
  tokens: [16, 32, 48, 64, 96, 128]
  max_splits: 8
  step_cycles: 600
  step_cycles_per_token: 18
  tile_cycles_per_token: 36
  split_cycles: 5000
  split_cycles_per_token: 12

# A100, GeForce 30 and Jetson Orin.
name: ampere
provenance: carried over, `mmq` from llama.cpp's rows for Q2_0 and `decode` from Hopper; never run on such a GPU
compute_capability: {min: 800, max: 870}
mmq:
  tiles:
    - {tokens: [8, 16, 32, 64, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true}
decode:
  slots: 8
  slots_in_flight: 2
  round_slots: 8
  round_sums: 32
  max_tokens: 8
  max_activations: 65536
  max_ids_per_expert: 2

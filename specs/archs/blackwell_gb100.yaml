# B200, B300 and the other chips of compute capability 10.
name: blackwell_gb100
provenance: carried over, `mmq` from llama.cpp's rows for Q2_0 and the rest from an H100 that ran the `80-virtual` code; never run on such a GPU
extends: blackwell
compute_capability: {min: 1000, max: 1090}
mmq:  # wider tiles spill registers on sm_103
  tiles:
    - {tokens: [8, 16, 32], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40], rows: 128, threads: 256, occupancy: 1, stream_k: true}

# Jetson Thor, GeForce 50 and GB10. As the newest family, it also takes every later GPU.
name: blackwell
provenance: carried over, `mmq` from llama.cpp's rows for Q2_0 and the rest from an H100 that ran the `80-virtual` code; never run on such a GPU
extends: ampere
compute_capability: {min: 1100, max: 9990}
mmq:  # tiles of 128 tokens spill registers on sm_120
  tiles:
    - {tokens: [8, 16, 32, 64], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64, 80, 96, 112], rows: 128, threads: 256, occupancy: 1, stream_k: true}
decode:
  slots_in_flight: 2

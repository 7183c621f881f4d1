# llama.cpp gives every NVIDIA GPU from Volta on the rows of this one MMQ table.
name: ampere
provenance: timed on an H100 only
mmq:
  table: ampere
  tiles:
    - {tokens: [8, 16, 32, 64, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true}

# GeForce 10, Tesla P4 and P40.
name: pascal
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
compute_capability: {min: 610, max: 610}
mmq:
  tiles:
    - {tokens: [8, 16, 32], rows: 64, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [64], rows: 128, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48], rows: 64, threads: 256, occupancy: 2}
    - {tokens: [64], rows: 128, threads: 256, occupancy: 2}

# Tesla P100, which has no dp4a.
name: pascal_gp100
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
compute_capability: {min: 600, max: 600}
mmq:
  tiles:
    - {tokens: [8, 16, 32, 64], rows: 64, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64], rows: 64, threads: 256, occupancy: 2}

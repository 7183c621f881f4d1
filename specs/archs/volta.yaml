# V100, Titan V and Jetson Xavier.
name: volta
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
compute_capability: {min: 700, max: 720}
mmq:
  tiles:
    - {tokens: [8, 16, 32, 64, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128], rows: 128, threads: 256, occupancy: 1, stream_k: true}

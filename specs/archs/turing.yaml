# GeForce 16 and 20, T4.
name: turing
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
compute_capability: {min: 750, max: 750}
mmq:  # wider tiles spill registers on sm_75, as llama.cpp's own for Q2_0, Q4_0 and Q8_0 do
  tiles:
    - {tokens: [8, 16, 32], rows: 128, threads: 256, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48], rows: 128, threads: 256, occupancy: 1, stream_k: true}

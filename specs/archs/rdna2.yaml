# AMD Radeon RX 5000 and 6000.
name: rdna2
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
mmq:
  table: rdna2
  tiles:
    - {tokens: [8, 16, 32, 64], rows: 128, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [8, 16, 24, 32, 40, 48, 64], rows: 128, threads: 256, occupancy: 2}

# AMD Radeon RX 9000.
name: rdna4
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
mmq:
  table: rdna4
  tiles:
    - {tokens: [16, 32, 64], rows: 64, threads: 128, occupancy: 2, fallback: true}
    - {tokens: [128], rows: 128, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [16, 32, 48, 64], rows: 64, threads: 128, occupancy: 2}
    - {tokens: [80, 96, 112, 128], rows: 128, threads: 256, occupancy: 2}

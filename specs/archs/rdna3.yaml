# AMD Radeon RX 7000.
name: rdna3
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
mmq:  # tiles of 32 tokens spill registers on gfx1100
  table: rdna3
  tiles:
    - {tokens: [16, 64], rows: 64, threads: 128, occupancy: 2, fallback: true}
    - {tokens: [128], rows: 128, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [16, 48, 64, 80, 96], rows: 64, threads: 128, occupancy: 2}
    - {tokens: [112, 128], rows: 128, threads: 256, occupancy: 2}

# AMD Ryzen AI 300 and AI Max.
name: rdna3_5
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
mmq:
  table: rdna3-5
  tiles:
    - {tokens: [16, 32], rows: 64, threads: 128, occupancy: 2, fallback: true}
    - {tokens: [64, 128], rows: 128, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [16, 32], rows: 64, threads: 128, occupancy: 2}
    - {tokens: [48, 64, 80, 96, 112, 128], rows: 128, threads: 256, occupancy: 2}

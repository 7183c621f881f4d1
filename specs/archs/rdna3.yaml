# AMD Radeon RX 7000.
name: rdna3
provenance: carried over from llama.cpp's rows for Q2_0; never compiled with HIP
mmq:
  table: rdna3
  tiles:
    - {tokens: [16, 32, 64], rows: 64, threads: 128, occupancy: 2, fallback: true}
    - {tokens: [128], rows: 128, threads: 256, occupancy: 2, fallback: true}
    - {tokens: [16, 32, 48, 64, 80, 96], rows: 64, threads: 128, occupancy: 2}
    - {tokens: [112, 128], rows: 128, threads: 256, occupancy: 2}

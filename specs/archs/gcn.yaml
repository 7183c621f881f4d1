# AMD Polaris, Vega and MI50.
name: gcn
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
mmq:
  table: gcn
  tiles:
    - {tokens: [8, 24], rows: 64, threads: 256, occupancy: 2, stream_k: true, fallback: true}
    - {tokens: [16], rows: 128, threads: 512, occupancy: 2, stream_k: true, fallback: true}
    - {tokens: [48], rows: 64, threads: 512, occupancy: 2, fallback: true}
    - {tokens: [64], rows: 128, threads: 512, occupancy: 2, fallback: true}
    - {tokens: [8, 24], rows: 64, threads: 256, occupancy: 2, stream_k: true}
    - {tokens: [16], rows: 128, threads: 512, occupancy: 2, stream_k: true}
    - {tokens: [48], rows: 64, threads: 512, occupancy: 2, stream_k: true}
    - {tokens: [64], rows: 128, threads: 512, occupancy: 2}

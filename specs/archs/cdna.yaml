# AMD Instinct MI100 and later.
name: cdna
provenance: carried over from llama.cpp's rows for Q2_0; never run on such a GPU
mmq:
  table: cdna
  tiles:
    - {tokens: [16, 32, 64], rows: 128, threads: 512, occupancy: 1, stream_k: true, fallback: true}
    - {tokens: [16, 32, 48, 64], rows: 128, threads: 512, occupancy: 1, stream_k: true}

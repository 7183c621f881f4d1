# What `tq1gen bench` times. docs/bench.md describes the keys.
yardsticks: [q2_0, q1_0, f16]  # ratios are to the first

ops:
  - 1024x4096:1
  - 4096x4096:1,512
  - 12288x4096:1,2,4,8,16,32,64,128,512,2048
  - 4096x12288:1,512
  - 2560x6912:1,512
  - 17408x5120:1,512
  - 151936x4096:1
  - 768x2048/8of128:1,8,512
  - 2048x768/8of128/down:1,8,512

models:
  - name: dense-2b
    architecture: llama
    width: 2560
    feed_forward: 6912
    layers: 30
    heads: 20
    kv_heads: 5
    vocabulary: 128256
  - name: dense-8b
    architecture: qwen3
    width: 4096
    feed_forward: 12288
    layers: 36
    heads: 32
    kv_heads: 8
    vocabulary: 151936
  - name: dense-70b
    architecture: llama
    width: 8192
    feed_forward: 28672
    layers: 80
    heads: 64
    kv_heads: 8
    vocabulary: 128256
  - name: moe-30b
    architecture: qwen3moe
    width: 2048
    feed_forward: 768
    experts: 128
    experts_used: 8
    layers: 48
    heads: 32
    kv_heads: 4
    vocabulary: 151936

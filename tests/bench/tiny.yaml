yardsticks: [q2_0, f16]
ops:
  - 32x256:1,2,3
  - 16x256/2of4/down:2
models:
  - {name: dense, architecture: llama, width: 256, feed_forward: 768, layers: 2, heads: 2, kv_heads: 1, vocabulary: 99}
  - name: moe
    architecture: qwen3moe
    width: 256
    feed_forward: 256
    experts: 4
    experts_used: 2
    layers: 1
    heads: 4
    kv_heads: 2
    vocabulary: 99

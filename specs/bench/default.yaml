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

  # The layouts of published files, from their model cards.
  - &bonsai2
    name: bonsai2-27b
    architecture: qwen35
    width: 5120
    feed_forward: 17408
    layers: 64
    heads: 24
    kv_heads: 4
    head_width: 256
    vocabulary: 248320
    rope: {width: 64, base: 10000000, sections: [11, 11, 10, 0]}
    delta_net: {key_heads: 16, value_heads: 48}
    rotation: 1024
    tensor_types: {ssm_alpha: bf16, ssm_beta: bf16}
  - <<: *bonsai2
    name: bonsai-27b
    rotation: null
    tensor_types: {}
  - &bonsai2-9b
    <<: *bonsai2
    name: bonsai2-9b
    width: 4096
    feed_forward: 12288
    layers: 32
    heads: 16
    delta_net: {key_heads: 16, value_heads: 32}
    rotation: 4096  # not published; the largest that divides its rows
    tensor_types: {}
  - &bonsai2-4b
    <<: *bonsai2-9b
    name: bonsai2-4b
    width: 2560
    feed_forward: 9216
    rotation: 512
    tied_output: true
  - <<: *bonsai2-4b
    name: bonsai2-2b
    width: 2048
    feed_forward: 6144
    layers: 24
    heads: 8
    kv_heads: 2
    delta_net: {key_heads: 16, value_heads: 16}
    rotation: 2048  # not published; the largest that divides its rows
  - name: maple-20b
    architecture: maple
    width: 2048
    feed_forward: 512
    experts: 256
    experts_used: 8
    layers: 24
    heads: 16
    kv_heads: 4
    vocabulary: 151936
    rope: {width: 64}
    sliding_window: 512
    swiglu_clamp: 7
    tensor_types: {token_embd: f16, output: q4_K}

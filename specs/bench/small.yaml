# The published layouts with few and narrow layers, but with their real heads, states and metadata.
models:
  - &bonsai2
    name: small-bonsai2
    architecture: qwen35
    width: 1024
    feed_forward: 2048
    layers: 4
    heads: 12
    kv_heads: 2
    head_width: 256
    vocabulary: 2048
    rope: {width: 64, base: 10000000, sections: [11, 11, 10, 0]}
    delta_net: {key_heads: 8, value_heads: 24}
    rotation: 1024
    weights_per_scale: 128
    tensor_types: {ssm_alpha: bf16, ssm_beta: bf16}
  - <<: *bonsai2
    name: small-bonsai2-tied
    width: 1536
    heads: 4
    kv_heads: 1
    delta_net: {key_heads: 4, value_heads: 8}
    rotation: 512
    tied_output: true
    tensor_types: {}
  - <<: *bonsai2
    name: small-bonsai
    heads: 6
    kv_heads: 1
    delta_net: {key_heads: 4, value_heads: 12}
    rotation: null
    tensor_types: {}
  - name: small-maple
    architecture: maple
    width: 512
    feed_forward: 512
    experts: 16
    experts_used: 8
    layers: 4
    heads: 16
    kv_heads: 4
    vocabulary: 2048
    rope: {width: 64}
    sliding_window: 96  # short, so that a check's prompt outgrows it
    swiglu_clamp: 7
    tensor_types: {token_embd: f16, output: q4_K}

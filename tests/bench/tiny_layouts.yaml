models:
  - &dense {name: dense, architecture: llama, width: 256, feed_forward: 768, layers: 2, heads: 2, kv_heads: 1, vocabulary: 99}
  - &moe {<<: *dense, name: moe, architecture: qwen3moe, feed_forward: 256, experts: 4, experts_used: 2, heads: 4}
  - {<<: *moe, name: windowed, architecture: maple, sliding_window: 8, swiglu_clamp: 7, rope: {width: 64}}
  - <<: *dense
    name: hybrid
    architecture: qwen35
    vocabulary: 2100
    full_attention_interval: 2
    rope: {width: 64, base: 10000000, sections: [11, 11, 10, 0]}
    delta_net: {key_heads: 2, value_heads: 4}
    rotation: 256
    tied_output: true
    tensor_types: {ssm_alpha: bf16}

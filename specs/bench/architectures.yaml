# How the llama.cpp architectures that a layout can name differ from `llama`. tq1gen/layouts/spec.py explains the keys.
architectures:
  llama: {takes: [rotation, tied_output]}
  qwen3: {head_norms: true, takes: [rotation, tied_output]}
  qwen3moe: {head_norms: true, needs: [experts], takes: [rotation, tied_output]}
  qwen35:
    head_norms: true
    gated_attention: true
    feed_forward_norm: post_attention_norm
    needs: [delta_net]
    takes: [rotation, tied_output]
  maple: {head_norms: true, needs: [experts, sliding_window, swiglu_clamp]}
  bitnet: {sub_norms: true, matrix_scales: true, always_tied: true, takes: [tied_output]}

# What `inspect` and `convert` know of the pinned llama.cpp. tests/test_inspect_upstream.py compares it with the source.

# Types that releases of the gguf package lack, or give another size.
types:
  - {name: Q8_1, id: 9, weights: 32, bytes: 36}
  - {name: Q2_0, id: 42, weights: 64, bytes: 18}
  - {name: F8_E4M3, id: 43, weights: 1, bytes: 1}

# Types that files in circulation have, but llama.cpp does not.
fork_types:
  - {name: PQ2_0, id: 142, weights: 128, bytes: 34, fork: "PrismML's fork"}
  - {name: PTQ1_0, id: 143, weights: 128, bytes: 28, fork: "PrismML's fork"}
  - {name: I2_S, id: 36, weights: 128, bytes: 32, trailer: 32, fork: "bitnet.cpp", read_as: i2_s}

# Other layouts under an id that llama.cpp uses. Only the tensors' offsets tell them apart.
older_layouts:
  - {name: older Q2_0, id: 42, weights: 128, bytes: 34, fork: "PrismML's earlier fork", read_as: pq2_0}

# The weight types that ggml_backend_cuda_device_supports_op accepts.
cuda:
  mul_mat: [F32, F16, BF16, F8_E4M3, Q1_0, Q2_0, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, MXFP4, NVFP4, Q2_K, Q3_K, Q4_K, Q5_K,
            Q6_K, Q8_K, IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, IQ4_NL, IQ4_XS]
  get_rows: [F32, F16, BF16, F8_E4M3, I32, Q1_0, Q2_0, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K,
             IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, IQ4_XS]
  get_rows_if_multiple_of: {IQ4_NL: 256, MXFP4: 256}

# Tensors by their names in llama-arch.cpp. It keeps those of the input layer on the CPU.
input_tensors: [token_embd, position_embd, token_types, value_embd, per_layer_token_embd, mask_embd,
                masked_embd_centroids, masked_embd_ordering]
# The other tensors that are read with GET_ROWS.
lookup_tensors: [blk.%d.attn_compressor_ape, blk.%d.indexer_compressor_ape, blk.%d.ffn_gate_tid2eid,
                 blk.%d.ffn_exp_embd, blk.%d.nextn.embed_tokens, dec.blk.%d.attn_rel_b, enc.blk.%d.attn_rel_b,
                 markov_w1, selector_predecessor, selector_successor]

# Matrices whose product llama.cpp multiplies by an F32 tensor of that name plus `.scale`, in any architecture.
scaled_tensors: [blk.%d.attn_q, blk.%d.attn_k, blk.%d.attn_v, blk.%d.attn_qkv, blk.%d.attn_output, blk.%d.ffn_gate,
                 blk.%d.ffn_up, blk.%d.ffn_down, output]

# Architectures that get their logits from the input embedding itself, where the others load a copy of it.
multiply_by_input_embedding: [bitnet]

# The metadata of a model whose weights are stored rotated.
rotation_prefix: prism.hadamard.

# Matrices that published ternary and 1-bit models keep in floating point, and llama-quantize does not.
unquantized_tensors: [blk.%d.ssm_alpha, blk.%d.ssm_beta]

# What `general.architecture` may be with the series alone, and the architecture whose graph it then gets.
series_architectures: {bitnet-b1.58: bitnet}

architectures: [
  afmoe, apertus, arcee, arctic, arwkv7, baichuan, bailingmoe, bailingmoe2, bailingmoe3, beam, bert, bitnet, bloom,
  chameleon, chatglm, clef, clip, clover_moe, codeshell, cogvlm, cohere2, cohere2moe, command-r, dbrx, deci, deepseek,
  deepseek2, deepseek2-ocr, deepseek32, deepseek4, deepseek41, dflash, domynedge, dots1, dots3note, dream, eagle3,
  ernie4_5, ernie4_5-moe, eurobert, exaone, exaone-moe, exaone4, falcon, falcon-h1, flint, gemma, gemma-embedding,
  gemma-embedding2, gemma2, gemma3, gemma3n, gemma4, gemma4-assistant, glm-dsa, glm4, glm4moe, glm5-next, gpt-oss,
  gpt2, gptj, gptneox, granite, granite_swa, granitehybrid, granitemoe, graniteswitch, grok, grovemoe, hrm_text,
  hunyuan-dense, hunyuan-moe, hunyuan_vl, hy_v3, hy_v4, inkling2, inkling2_loop, internlm2, jais, jais2, jamba,
  jina-bert-v2, jina-bert-v3, k2-horizon, kimi-k3, kimi-k31, kimi-linear, kokoro, kolibri1, laguna, lfm2, lfm2moe,
  lfm3, limite, llada, llada-moe, llama, llama-embed, llama4, maincoder, maion-coder, mamba, mamba2, maple, mellum,
  metis16, mimo2, minicpm, minicpm3, minimax-01, minimax-m2, minimax-m3, mistral-large4, mistral3, mistral4,
  modern-bert, moshi, mpt, muse-glimmer, muse-spark, nanbeige, nemotron, nemotron_h, nemotron_h_moe, neo-bert,
  nomic-bert, nomic-bert-moe, olmo, olmo2, olmoe, openelm, orion, paddleocr, pangu-embedded, phi2, phi3, phimoe,
  plamo, plamo2, plamo3, plm, pockettts, qwen, qwen2, qwen2moe, qwen2vl, qwen3, qwen35, qwen35moe, qwen3moe,
  qwen3next, qwen3tts, qwen3vl, qwen3vlmoe, qwen4exp, refact, ricursive, rnd1, rwkv6, rwkv6qwen2, rwkv7, seed_oss,
  sensenova_u1, smallthinker, smollm3, spark2_5, stablelm, starcoder, starcoder2, step35, t5, t5encoder, talkie,
  tiny-voca, vllm-decision2, wavtokenizer-dec, xing4_0, xverse, zaya1, zonos3
]

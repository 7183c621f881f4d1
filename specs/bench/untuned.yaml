# Two sweeps of the batch size, then shapes that no kernel was tuned on. Run it with `tq1gen bench --suite`.
yardsticks: [q2_0, q1_0, f16]

ops:
  - 4096x4096:1,2,3,4,5,6,8,9,12,16,17,24,32,33,64,128,512
  - 14336x4096:1,2,3,4,5,6,8,9,12,16,17,24,32,33,64,128,512
  - 3072x3072:1,17,100,1000
  - 5120x13824:1,3,12,47,300,4096
  - 7001x2816:1,31,200,1500
  - 1536x5376:1,9,129,2049
  - 2049x11008:2,7,65,777
  - 256x768:1,512
  - 14336x4096/2of8:1,32,512
  - 512x2048/10of512:1,4,333
  - 1408x2048/6of64/skew1:1,16,700
  - 1536x4096/8of128/skew1.2:40,2048
  - 2880x2816/4of32/down:1,3,90

models:
  - {name: dense-10b, architecture: llama, width: 3584, feed_forward: 14336, layers: 48, heads: 28, kv_heads: 4, vocabulary: 152064}
  - {name: moe-20b, architecture: qwen3moe, width: 2048, feed_forward: 512, experts: 256, experts_used: 10, layers: 24, heads: 16, kv_heads: 2, vocabulary: 151936}
  # The yardsticks compute this architecture's logits on the CPU, which a real vocabulary would make their only cost.
  - {name: bitnet-2b, architecture: bitnet, width: 2560, feed_forward: 6912, layers: 30, heads: 20, kv_heads: 5, vocabulary: 256}
  - name: hybrid-14b
    architecture: qwen35
    width: 4608
    feed_forward: 14848
    layers: 44
    heads: 20
    kv_heads: 2
    head_width: 256
    vocabulary: 200064
    rope: {width: 64, base: 10000000, sections: [11, 11, 10, 0]}
    delta_net: {key_heads: 12, value_heads: 36}
    rotation: 512

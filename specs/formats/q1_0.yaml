# 1.125 bits a weight: a set bit is the scale, and a clear bit its negative.
name: q1_0
type_id: 41
file_type: 40
weights: 128
packing: bits1
zero_point: 1
fields:  # in memory order
  - {name: d, scale: f16}
  - {name: qs, bytes: 16}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 1, digits: 8, repeat: 16}
examples:  # the weights are what llama.cpp's dequantize_row_q1_0 gives
  - block: 00 40 62 f9 0a 94 5f 56 93 c6 42 27 6a d5 ab 2d a7 39
    weights: [
      -2,  2, -2, -2, -2,  2,  2, -2,  2, -2, -2,  2,  2,  2,  2,  2,
      -2,  2, -2,  2, -2, -2, -2, -2, -2, -2,  2, -2,  2, -2, -2,  2,
       2,  2,  2,  2,  2, -2,  2, -2, -2,  2,  2, -2,  2, -2,  2, -2,
       2,  2, -2, -2,  2, -2, -2,  2, -2,  2,  2, -2, -2, -2,  2,  2,
      -2,  2, -2, -2, -2, -2,  2, -2,  2,  2,  2, -2, -2,  2, -2, -2,
      -2,  2, -2,  2, -2,  2,  2, -2,  2, -2,  2, -2,  2, -2,  2,  2,
       2,  2, -2,  2, -2,  2, -2,  2,  2, -2,  2,  2, -2,  2, -2, -2,
       2,  2,  2, -2, -2,  2, -2,  2,  2, -2, -2,  2,  2,  2, -2, -2,
    ]

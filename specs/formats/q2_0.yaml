# 2.25 bits a weight: four 2-bit digits in each byte, in order, and a scale for each 64 weights.
name: q2_0
type_id: 42
file_type: 41
weights: 64
packing: bits2
zero_point: 1
fields:  # in memory order
  - {name: d, scale: f16}
  - {name: qs, bytes: 16}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 1, digits: 4, repeat: 16}
examples:  # the weights are what llama.cpp's dequantize_row_q2_0 gives
  - block: 00 40 8b 4a e5 f1 a9 41 06 a0 95 6a 26 af bc cd af e5
    weights: [
       4,  2, -2,  2,  2,  2, -2,  0,  0,  0,  2,  4,  0, -2,  4,  4,
       0,  2,  2,  2,  0, -2, -2,  0,  2,  0, -2, -2, -2, -2,  2,  2,
       0,  0,  0,  2,  2,  2,  2,  0,  2,  0,  2, -2,  4,  4,  2,  2,
      -2,  4,  4,  2,  0,  4, -2,  4,  4,  4,  2,  2,  0,  0,  2,  4,
    ]

# 2.125 bits a weight: Q2_0's packing with a scale for each 128 weights. The numbers are those of PrismML's fork.
name: pq2_0
type_id: 142
file_type: 141
weights: 128
packing: bits2
zero_point: 1
fields:  # in memory order
  - {name: d, scale: f16}
  - {name: qs, bytes: 32}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 1, digits: 4, repeat: 32}
examples:  # the code 3 is twice the scale
  - block: 00 40 93 1f a0 b9 fe fe bd 6b eb 27 13 e8 94 3c 87 96 01 3c 44 3e f5 ef a8 82 fa 0b 45 0a 2d 71 4f 48
    weights: [
       4, -2,  0,  2,  4,  4,  0, -2, -2, -2,  2,  2,  0,  2,  4,  2,
       2,  4,  4,  4,  2,  4,  4,  4,  0,  4,  4,  2,  4,  2,  2,  0,
       4,  2,  2,  4,  4,  0,  2, -2,  4, -2,  0, -2, -2,  2,  2,  4,
      -2,  0,  0,  2, -2,  4,  4, -2,  4,  0, -2,  2,  2,  0,  0,  2,
       0, -2, -2, -2, -2,  4,  4, -2, -2,  0, -2,  0,  2,  4,  4, -2,
       0,  0,  4,  4,  4,  4,  2,  4, -2,  2,  2,  2,  2, -2, -2,  2,
       2,  2,  4,  4,  4,  2, -2, -2,  0,  0, -2,  0,  2,  2, -2, -2,
       0,  4,  2, -2,  0, -2,  4,  0,  4,  4, -2,  0, -2,  2, -2,  0,
    ]

# 1.75 bits a weight: TQ1_0's packing with a scale for each 128 weights. The numbers are those of PrismML's fork.
name: ptq1_0
type_id: 143
weights: 128
packing: base3
zero_point: 1
fields:  # in memory order
  - {name: qs, bytes: 24}
  - {name: qh, bytes: 2}
  - {name: d, scale: f16}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 16, digits: 5}
  - {field: qs, offset: 16, bytes: 8, digits: 5}
  - {field: qh, offset: 0, bytes: 2, digits: 4}
examples:
  - block: b3 44 83 94 46 43 12 bd ff 95 ea a4 8e 47 90 97 52 6a 6f 0e 0a ee 35 f6 88 62 00 40
    weights: [
       2, -2,  0,  0, -2, -2, -2,  2,  2,  0,  2,  0,  0, -2,  0,  0,
      -2,  2,  0,  2,  2,  2, -2, -2,  2,  2,  2,  2,  0,  2,  2,  2,
      -2,  0,  0, -2,  0,  0,  0,  0,  2, -2, -2,  2,  2,  0, -2, -2,
       2, -2,  2,  0,  0, -2,  2,  2,  2,  2,  2, -2,  2,  0, -2,  2,
       0,  0,  0,  2, -2, -2,  2,  2,  2, -2, -2,  2,  2,  0,  0,  2,
      -2,  0,  0, -2, -2,  2, -2,  2,  2, -2, -2, -2, -2,  2,  0,  2,
       2,  2,  2,  0,  0,  0,  2,  0,  0, -2,  2,  0, -2, -2,  0,  2,
       2,  0, -2,  0, -2, -2,  2,  2,  0,  0,  0, -2,  2,  0,  0,  0,
    ]

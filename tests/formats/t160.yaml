# A block that divides no power of two, an id above 255, and names of its own for the fields.
name: t160
type_id: 300
weights: 160
packing: base3
zero_point: 1
fields:
  - {name: scale, scale: f16}
  - {name: digits, bytes: 32}
runs:
  - {field: digits, offset: 0, bytes: 32, digits: 5}

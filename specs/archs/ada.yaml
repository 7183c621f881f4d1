# GeForce 40, L4 and L40.
name: ada
provenance: carried over, `mmq` from llama.cpp's rows for Q2_0 and the rest from an H100 that ran the `80-virtual` code; never run on such a GPU
extends: ampere
compute_capability: {min: 890, max: 890}

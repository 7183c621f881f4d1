name: hopper
provenance: timed on an H100
compute_capability: {min: 900, max: 900}

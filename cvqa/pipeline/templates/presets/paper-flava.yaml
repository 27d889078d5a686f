# The published set-up on FLAVA: LoRA in all three encoders, a buffer of 5,000
extends: [paper-vilt]
backbone: {name: facebook/flava-full, resolution: 224}
expert: {batch_size: 32}
with:
  smoke:
    backbone: {name: tiny-flava, adapted_layers: all, resolution: 32}

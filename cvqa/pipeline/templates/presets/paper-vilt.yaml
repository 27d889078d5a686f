# The published set-up on ViLT: LoRA in every layer, 384 px, a buffer of 5,000
extends: [paper]
backbone:
  name: dandelin/vilt-b32-mlm
  adapted_layers: all
  resolution: 384
  lanczos_size: 384
  max_tokens: 40
expert: {rank: 8, alpha: 32, weight_decay: 0.01, batch_size: 128}
tables: {train_rows: null}
# The released code scores an expert's top answer, where the paper's text has the expected score.
router: {kind: utility, utility: top, entropy: 0.1, buffer: 5000, batch_size: 128, epochs: 5, min_steps: 0}
aggregate: {top_k: 3}
with:
  smoke:
    backbone: {name: tiny-vilt, adapted_layers: all, resolution: 32}

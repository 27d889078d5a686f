# Images at 384 px, as BLIP was trained: better on small objects, at about four times an image's cost
backbone: {resolution: 384}
with:
  smoke:
    backbone: {resolution: 32}

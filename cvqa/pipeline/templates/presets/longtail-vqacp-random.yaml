# Long-tailed VQA-CP v2: the nine tasks of longtail-vqa-random, on VQA-CP's splits
extends: [longtail-vqa-random]
stream:
  allow_shared_images: true  # VQA-CP splits by question, not by image

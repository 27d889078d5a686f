# Long-tailed VQA v2: ten tasks, in the published order, which is VQACL's
extends: [vqacl]

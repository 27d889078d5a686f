# Long-tailed VQA v2: nine tasks, in the published random order
stream:
  tasks: [recognition, location, commonsense, count, action, color, type, subcategory, causal]

# Long-tailed VQA v2: nine tasks, largest first
stream:
  tasks: [recognition, count, color, subcategory, action, commonsense, type, location, causal]

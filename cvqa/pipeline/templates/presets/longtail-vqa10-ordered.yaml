# Long-tailed VQA v2: ten tasks, largest first (cvqa's own order)
stream:
  tasks: [judge, recognition, count, color, subcategory, action, commonsense, type, location, causal]

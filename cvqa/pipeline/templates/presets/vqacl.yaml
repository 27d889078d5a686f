# VQA v2 in VQACL's ten question-type tasks, from official or partition files
stream:
  tasks: [recognition, location, judge, commonsense, count, action, color, type, subcategory, causal]

# VizWiz by answer type (cvqa's own stream), in its own or the VQA layout
stream:
  format: vizwiz
  tasks: [other, yes_no, number, unanswerable]

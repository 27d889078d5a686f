# Long-tailed TDIUC: eight tasks, in the published random order
stream:
  format: tdiuc
  tasks:
    [object_recognition, color, counting, attribute, scene_recognition, sport_recognition,
     activity_recognition, positional_reasoning]

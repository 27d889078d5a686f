# Long-tailed TDIUC: eight tasks, largest first
stream:
  format: tdiuc
  tasks:
    [color, counting, object_recognition, scene_recognition, positional_reasoning,
     sport_recognition, attribute, activity_recognition]

# TDIUC CL-LS: five question types
stream:
  format: tdiuc
  tasks: [color, scene_recognition, object_recognition, counting, positional_reasoning]

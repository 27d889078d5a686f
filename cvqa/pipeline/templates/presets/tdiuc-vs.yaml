# TDIUC CL-VS: five visual domains; needs stream.image_map (image to domain)
stream:
  format: tdiuc
  task_from: image_map
  tasks: [animal, food, indoor_activity, outdoor_activity, traffic]

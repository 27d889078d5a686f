# Five visual domains by COCO super-category, cvqa's own split; needs stream.image_map
stream:
  task_from: supercategory
  tasks: [animal, food, indoor_activity, outdoor_activity, traffic]

# VQA-RAD by organ, cut again by image because its test images are all in its train file
stream:
  columns: {task: image_organ}
  resplit: true
  tasks: [head, chest, abd]

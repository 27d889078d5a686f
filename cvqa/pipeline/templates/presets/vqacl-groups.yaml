# VQACL's five object groups as tasks; needs stream.image_map (ImgId_cate_map.json)
stream:
  task_from: object_group
  tasks: [g1, g2, g3, g4, g5]

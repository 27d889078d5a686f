# VQACL's novel-composition test; needs stream.image_map (ImgId_cate_map.json)
extends: [vqacl]
stream:
  novel: {group: 5, seen_in: [recognition]}

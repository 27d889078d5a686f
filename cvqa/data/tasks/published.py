"""Facts about published data sets: their question types, task orders and object groups."""

# VQACL's ten tasks, in their standard order, by VQA v2's `question_type`.
_VQACL_TYPES = {
    "recognition": "what; what is; what is the; what is this; what is on the; what is in the; "
    "what is the name; what are; what are the; what does the; which; who is",
    "location": "where is the; where are the; what room is",
    "judge": "is; is the; is this; is this a; is this an; is that a; is it; is there; is there a; "
    "are; are the; are these; are there; are there any; was",
    "commonsense": "does the; does this; do; do you; has; can you; could",
    "count": "how many; how many people are; how many people are in; what number is",
    "action": "what is the man; what is the woman; what is the person; is the man; is the woman; "
    "is the person; is this person; is he; are they",
    "color": "what color; what color is; what color is the; what color are the; "
    "what is the color of the",
    "type": "what kind of; what type of",
    "subcategory": "none of the above; what time; what sport is; what animal is; what brand",
    "causal": "why; why is the",
}
VQACL_TASKS = list(_VQACL_TYPES)
VQACL_TASK_OF_TYPE: dict[str, str | None] = {
    **{kind: task for task, kinds in _VQACL_TYPES.items() for kind in kinds.split("; ")},
    "how": None,  # The one of VQA v2's 65 types that VQACL puts in no task.
}
UNTYPED = "none of the above"

# CL-LS's five tasks in its order, then the rest by size.
TDIUC_TYPES = [
    *("color", "scene_recognition", "object_recognition", "counting", "positional_reasoning"),
    *("object_presence", "absurd", "sport_recognition", "attribute", "activity_recognition"),
    *("sentiment_understanding", "utility_affordance"),
]
OKVQA_TYPES = [
    *("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "other"),
]

# VQACL numbers these 0 to 79 but looks up COCO's ids, which run to 90: ids from 80 have no group.
OBJECT_GROUPS = {
    1: (1, 2, 6, 15, 18, 31, 36, 42, 48, 49, 55, 58, 59, 64, 70, 73),
    2: (9, 12, 13, 19, 22, 23, 24, 28, 32, 41, 47, 50, 53, 54, 77, 78),
    3: (0, 3, 4, 5, 8, 14, 20, 25, 34, 39, 60, 65, 67, 68, 71, 79),
    4: (10, 16, 26, 29, 35, 38, 40, 43, 44, 57, 61, 66, 69, 72, 75, 76),
    5: (7, 11, 17, 21, 27, 30, 33, 37, 45, 46, 51, 52, 56, 62, 63, 74),
}
GROUP_OF_CATEGORY = {category: group for group, ids in OBJECT_GROUPS.items() for category in ids}

COCO_SUPERCATEGORIES = {
    "person": range(1, 2),
    "vehicle": range(2, 10),
    "outdoor": range(10, 16),
    "animal": range(16, 26),
    "accessory": range(26, 34),
    "sports": range(34, 44),
    "kitchen": range(44, 52),
    "food": range(52, 62),
    "furniture": range(62, 72),
    "electronic": range(72, 78),
    "appliance": range(78, 84),
    "indoor": range(84, 92),
}
# cvqa's own grouping under CL-VS's names and order. CL-VS's rule is not published.
_DOMAINS = {
    "animal": ("animal",),
    "food": ("food", "kitchen"),
    "indoor_activity": ("furniture", "electronic", "appliance", "indoor"),
    "outdoor_activity": ("sports", "accessory"),
    "traffic": ("vehicle", "outdoor"),
    "person": ("person",),
}
DOMAINS = list(_DOMAINS)
DOMAIN_OF_CATEGORY = {
    category: domain
    for domain, names in _DOMAINS.items()
    for name in names
    for category in COCO_SUPERCATEGORIES[name]
}

"""A small table of awkward answers, and the rows that any reader should make of it."""

ANSWERS = ["None", "NA", "null", "007", "2", "3.5", "table, chair", 'a "sign"', "café", "v2.0"]
ROWS = [
    {"image": f"pics/{n}.png", "question": "What; or, why?", "answer": answer, "task": "read"}
    for n, answer in enumerate(ANSWERS)
]
EXPECTED = [("read", row["image"], row["question"], [row["answer"]]) for row in ROWS]

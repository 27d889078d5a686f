"""Questions on two images, and the parts of a Label Studio export."""

CHATS = {
    "van.png": [("What colour is the van?", "white"), ("How many wheels show?", "2")],
    "pier.png": [("What colour is the pier?", "grey")],
}
EXPECTED = [(image, asked, [reply]) for image, turns in CHATS.items() for asked, reply in turns]


def control(name, text, kind="textarea"):
    value = {"text" if kind == "textarea" else kind: [text]}
    return {"from_name": name, "to_name": "image", "type": kind, "value": value}


def task(number, data, *results, **more):
    annotations = [{"result": result, "was_cancelled": False} for result in results]
    return {"id": number, "data": data, "annotations": annotations, **more}

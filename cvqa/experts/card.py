"""The README.md in a generative expert's folder, which says how to load it."""

from cvqa.backbones.generative.backbone import Generator
from cvqa.backbones.reading import answer_limit
from cvqa.backbones.sources import is_folder

_CARD = """\
---
library_name: peft
tags: [lora, visual-question-answering]
---
# The cvqa expert for `{task}`

A LoRA adapter for a generative model. It answers without cvqa, though also without cvqa's
routing, calibration and abstention:

```python
from peft import PeftModel
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor


def ask(folder, image, question, base={name!r}, revision={revision!r}):
    settings = {settings!r}
    images = AutoImageProcessor.from_pretrained(base, revision=revision, backend="pil", **settings)
    processor = AutoProcessor.from_pretrained(base, revision=revision, image_processor=images)
    model = AutoModelForImageTextToText.from_pretrained(base, revision=revision, dtype="float32")
    model = PeftModel.from_pretrained(model, folder)
    content = [
        {{"type": "image", "image": ImageOps.exif_transpose(Image.open(image)).convert("RGB")}},
        {{"type": "text", "text": {prompt!r}.replace("{{question}}", question)}},
    ]
    inputs = processor.apply_chat_template(
        [{{"role": "user", "content": content}}],
        add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt",
    )
    greedy = {{"do_sample": False, "repetition_penalty": 1.0}}
    tokens = model.generate(**inputs, **greedy, max_new_tokens={limit})
    answer = tokens[0, inputs["input_ids"].shape[1] :]
    return processor.decode(answer, skip_special_tokens=True).strip()
```

`folder` is the folder that holds this page. Qwen's own processors need torchvision.

{scope}
"""
_SCOPES = {
    "all": "This is a plain LoRA, which acts on all tokens.",
    "after_image": (
        "This is an activated LoRA, which acts only from the end of the image on. A server that\n"
        "ignores `alora_invocation_tokens`, as vLLM does, would give other answers. For such a\n"
        "server, train with `backbone.adapted_tokens: all`."
    ),
}


def expert_card(task: str, backbone: Generator, longest_answer: int) -> str:
    source, params = backbone.source, backbone.params
    return _CARD.format(
        task=task,
        name=source.name,
        revision=None if is_folder(source.name) else source.revision,
        settings=backbone.processor_settings,
        prompt=params.prompt,
        limit=answer_limit(params, longest_answer),
        scope=_SCOPES[params.adapted_tokens],
    )

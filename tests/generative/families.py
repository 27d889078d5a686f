"""A tiny random checkpoint folder of each generative family, laid out as the published ones are."""

import transformers

from cvqa.backbones.generative.tiny import byte_tokenizer
from cvqa.backbones.tiny import randomize, tiny_folder
from cvqa.storage.files import write_json

WORDS = ["what", "color", "is", "the", "red", "blue", "briefly"]
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3}
TEXT = {**LAYERS, "num_attention_heads": 2, "num_key_value_heads": 1}
PARTS = "{{% for part in turn.content %}}{{{{ {image} if part.type == 'image' else {text} }}}}{{% endfor %}}"  # noqa: E501
LLAVA_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role | upper }}: "
    + PARTS.format(image="'<image>\\n'", text="part.text ~ ' '")
    + "{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt }}"
)
QWEN_TEMPLATE = (
    "<|im_start|>system\nBe helpful.<|im_end|>\n{% for turn in messages %}"
    "<|im_start|>{{ turn.role ~ '\\n' }}"
    + PARTS.format(image="'<|vision_start|><|image_pad|><|vision_end|>'", text="part.text")
    + "<|im_end|>{{ '\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)
QWEN_MARKS = ["image_pad", "video_pad", "vision_start", "vision_end", "im_start", "im_end"]


def llava(folder, language="llama"):
    tokenizer = byte_tokenizer(WORDS, ["<image>"])
    tokenizer.add_bos_token = True
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    transformers.LlavaProcessor(
        images, tokenizer, 8, "default", LLAVA_TEMPLATE, num_additional_image_tokens=1
    ).save_pretrained(folder)
    vision = {**LAYERS, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = transformers.LlavaConfig(
        vision_config={"model_type": "clip_vision_model", **vision},
        text_config={"model_type": language, **text_config(tokenizer, tokenizer.eos_token)},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    randomize(transformers.LlavaForConditionalGeneration(config)).save_pretrained(folder)


def qwen(folder, prefix, vision):
    tokenizer = byte_tokenizer(WORDS, marks := [f"<|{name}|>" for name in QWEN_MARKS])
    tokenizer.chat_template = QWEN_TEMPLATE
    tokenizer.save_pretrained(folder)
    sizes = {"min_pixels": 3136, "max_pixels": 12845056}
    if prefix == "Qwen3VL":
        sizes = {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}
    images = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 16, **sizes}
    write_json(folder / "preprocessor_config.json", images)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    names = [f"{name}_token_id" for name in ("image", "video", "vision_start", "vision_end")]
    shapes = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 32}
    config = getattr(transformers, f"{prefix}Config")(
        vision_config={**shapes, "num_heads": 2, "patch_size": 16, **vision},
        text_config={**text_config(tokenizer, "<|im_end|>"), "rope_parameters": rope},
        **dict(zip(names, tokenizer.convert_tokens_to_ids(marks), strict=False)),
    )
    model = getattr(transformers, f"{prefix}ForConditionalGeneration")(config)
    randomize(model).save_pretrained(folder)


def text_config(tokenizer, end):
    ids = {"eos_token_id": tokenizer.convert_tokens_to_ids(end), "bos_token_id": None}
    return {**TEXT, **ids, "vocab_size": len(tokenizer), "head_dim": 16}


def build(family, folder):
    if family == "smolvlm":
        return tiny_folder("tiny-smolvlm")
    if family.startswith("llava"):
        llava(folder, "qwen2" if family.endswith("qwen2") else "llama")
    elif family == "qwen2.5-vl":
        qwen(folder, "Qwen2_5_VL", {"fullatt_block_indexes": [1], "window_size": 64})
    else:
        qwen(folder, "Qwen3VL", {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16})
    return folder

"""The parts of a tiny SmolVLM, for `cvqa.backbones.tiny`."""

from collections.abc import Sequence
from typing import Any

import transformers
from tokenizers.pre_tokenizers import ByteLevel

_MARKS = ("<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>")
_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' ~ part.text }}"
    "{% endfor %}<end_of_utterance>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
)


def byte_tokenizer(words: Sequence[str], marks: Sequence[str]) -> Any:
    """It spells any text, and has one token for each of these words after a space."""
    spaced = [f"Ġ{word}" for word in words]
    merges = sorted({(word[:at], word[at]) for word in spaced for at in range(1, len(word))})
    tokens = [*sorted(ByteLevel.alphabet()), *map("".join, merges)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.GPT2Tokenizer(vocab=vocabulary, merges=merges)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": list(marks)})
    return tokenizer


def tiny_processor(words: Sequence[str], side: int = 32, image_tokens: int = 4) -> Any:
    tile = {"longest_edge": side}
    images = transformers.Idefics3ImageProcessorPil(size=tile, max_image_size=tile)
    tokenizer = byte_tokenizer(words, _MARKS)
    return transformers.Idefics3Processor(images, tokenizer, image_tokens, chat_template=_TEMPLATE)


def tiny_model(tokenizer: Any, layers: dict[str, int]) -> Any:
    image, *_, end = tokenizer.convert_tokens_to_ids(list(_MARKS))
    marks = {"bos_token_id": None, "eos_token_id": end, "pad_token_id": tokenizer.pad_token_id}
    text = {"model_type": "llama", "vocab_size": len(tokenizer), "num_key_value_heads": 1}
    config = transformers.Idefics3Config(
        text_config=layers | text | marks,
        vision_config=layers | {"image_size": 32, "patch_size": 8},
        image_token_id=image,
        pad_token_id=tokenizer.pad_token_id,
    )
    return transformers.Idefics3ForConditionalGeneration(config)

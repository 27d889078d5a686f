"""Models of the published sizes with random weights, which run as fast as the real ones."""

from pathlib import Path

import transformers

from cvqa.backbones.generative.tiny import tiny_model, tiny_processor
from cvqa.backbones.tiny import tiny_folder
from cvqa.storage.files import write_json

_STATISTICS = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_BLIP_TOKENS = 30524


def random_blip(folder: Path) -> str:
    """It seldom ends an answer, so its proposals take all 20 steps where real ones take 2 or 3."""
    words = transformers.AutoTokenizer.from_pretrained(tiny_folder("tiny-blip")).get_vocab()
    words |= {f"word{number}": number for number in range(len(words), _BLIP_TOKENS)}
    text = {
        "num_attention_heads": 12,
        "sep_token_id": words["[SEP]"],
        "bos_token_id": words["[DEC]"],
    }
    config = transformers.BlipConfig(text_config=text, vision_config={"initializer_range": 0.02})
    transformers.BlipForQuestionAnswering(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=words).save_pretrained(folder)
    write_json(folder / "preprocessor_config.json", _STATISTICS)
    return str(folder)


def random_smolvlm(folder: Path) -> str:
    """With the layers of SmolVLM-256M, and a vocabulary of bytes."""
    processor = tiny_processor([], side=512, image_tokens=64)
    config = tiny_model(
        processor.tokenizer, {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    ).config
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64}
    config.text_config.update(sizes | heads)
    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
    config.vision_config.update(
        sizes | {"num_attention_heads": 12, "image_size": 512, "patch_size": 16}
    )
    config.scale_factor = 4
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)

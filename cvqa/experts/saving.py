"""An expert on disk: a standard PEFT folder, with any head and vocabulary beside the adapter."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.reading import LEAST_ANSWER_TOKENS, MOST_ANSWER_TOKENS, answer_limit
from cvqa.core.errors import CvqaError
from cvqa.experts.card import expert_card
from cvqa.experts.heads import HEADS, Head, make_head
from cvqa.experts.vocabulary import Vocabulary
from cvqa.storage.files import atomic, read_record, reading, write_json, write_record, write_text
from cvqa.storage.tensors import read_tensors


@dataclass(frozen=True)
class Expert:
    head: Head | None
    """None for a generative expert."""
    vocabulary: Vocabulary
    lora: dict[str, tuple[Tensor, Tensor]]
    """For each adapted module: A (rank, in), and B (out, rank) times alpha / rank."""
    answer_limit: int = LEAST_ANSWER_TOKENS
    """The most tokens that it writes, if it is generative."""


def save_expert(
    folder: Path,
    adapted: Any,
    backbone: Backbone,
    head: Head | None,
    record: dict[str, Any],
) -> None:
    """`record` names the task and the kind of head, and holds the vocabulary and the history."""
    base = backbone.source
    with atomic(folder) as scratch:
        adapted.save_pretrained(scratch, save_embedding_layers=False)
        config = json.loads((scratch / "adapter_config.json").read_bytes())
        # PEFT writes the targets in set order, which differs between runs.
        config["target_modules"] = sorted(config["target_modules"])
        config["base_model_name_or_path"], config["revision"] = base.name, base.revision
        write_json(scratch / "adapter_config.json", config | backbone.adapter_settings)
        write_text(scratch / "README.md", expert_card(record["task"], backbone, _longest(record)))
        if head:
            # With no checksum of its own: an expert is named by the digest of these very bytes.
            save_file(head.state_dict(), scratch / "head.safetensors")
            record = record | ({"head_parts": head.parts} if head.parts else {})
        write_record(scratch / "expert.json", record | {"base": asdict(base)})


def load_expert(folder: Path, backbone: Backbone) -> Expert:
    record = read_record(folder / "expert.json")
    with reading(folder / "expert.json", KeyError):
        revision = record["base"]["revision"]
        kind, parts = record["head"], record.get("head_parts", [])
        if kind not in (*HEADS, "generative"):
            raise KeyError(kind)
        vocabulary = Vocabulary.from_record(record)
    if revision != backbone.source.revision:
        raise CvqaError(
            f"{folder} was trained on revision {revision} of its backbone, "
            f"not on {backbone.source.revision}."
        )
    if head := make_head(kind, parts, vocabulary, backbone) if kind in HEADS else None:
        with reading(path := folder / "head.safetensors", RuntimeError):
            head.load_state_dict(read_tensors(path)[0])
        head.requires_grad_(False)
    with reading(path := folder / "adapter_config.json", KeyError):
        config = json.loads(path.read_bytes())
        scale = config["lora_alpha"] / config["r"]
    with reading(path := folder / "adapter_model.safetensors", KeyError):
        tensors = {name: own.to(backbone.device) for name, own in read_tensors(path)[0].items()}
        lora = {
            name: (
                tensors[f"base_model.model.{name}.lora_A.weight"],
                tensors[f"base_model.model.{name}.lora_B.weight"] * scale,
            )
            for name in backbone.lora_targets()
        }
    return Expert(head, vocabulary, lora, answer_limit(backbone.params, _longest(record)))


def _longest(record: dict[str, Any]) -> int:
    """The tokens of its longest training answer. An expert that does not say may have had any."""
    return record.get("longest_answer", MOST_ANSWER_TOKENS)

"""BLIP-VQA: an image tower, a question encoder that attends to it, and an answer decoder."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from cvqa.backbones.base import Proposal, State
from cvqa.backbones.blip_decoding import Decoding, embed_start
from cvqa.backbones.blip_layers import (
    cross_attend,
    run_vision_layer,
    self_attend,
    self_attend_alone,
)
from cvqa.backbones.blip_scoring import score_answers
from cvqa.backbones.encoder import AnswerLayer, Encoder, Tap, padding_bias


class Blip(Encoder):
    model_class = "BlipForQuestionAnswering"

    def layers(self) -> tuple[list[Any], list[Any]]:
        model = self.model
        joint = [*model.text_encoder.encoder.layer, *model.text_decoder.bert.encoder.layer]
        return list(model.vision_model.encoder.layers), joint

    def feed_forward(self, layer: Any) -> nn.Module:
        return layer.mlp.fc1 if hasattr(layer, "mlp") else layer.intermediate.dense

    def embed_image(self, pixels: Tensor) -> Tensor:
        return self.model.vision_model.embeddings(pixels, interpolate_pos_encoding=True)

    def run_image_layer(self, index: int, image: Tensor) -> Tensor:
        image = run_vision_layer(self.image_layers[index], image)
        is_last = index == len(self.image_layers) - 1
        return self.model.vision_model.post_layernorm(image) if is_last else image

    def embed_question(self, image: Tensor, tokens: Tensor, mask: Tensor) -> State:
        return {"image": image, "text": self.model.text_encoder.embeddings(tokens), "mask": mask}

    def attention(self, index: int) -> Any:
        """Cross-attention: the decoder's lone token has no one else to attend to."""
        return self.joint_layers[index].crossattention.self

    def run_joint_layer(self, index: int, state: State, tap: Tap | None) -> State:
        layer, encoder_layers = self.joint_layers[index], self.text_config.num_hidden_layers
        text, mask = state["text"], state["mask"]
        if index < encoder_layers:
            text, _ = self_attend(layer.attention, text, padding_bias(mask))
            text = cross_attend(layer.crossattention, text, state["image"], None, tap)
            # The decoder never sees the image, so a cut above the encoder need not keep it.
            kept = state if index < encoder_layers - 1 else {"mask": mask}
            return {**kept, "text": layer.feed_forward_chunk(text)}
        decoder = self.model.text_decoder
        answer = state["answer"] if "answer" in state else embed_start(decoder, len(text))
        answer = self_attend_alone(layer.attention, answer)
        answer = cross_attend(layer.crossattention, answer, text, padding_bias(mask), tap)
        return {**state, "answer": layer.feed_forward_chunk(answer)}

    def read_out(self, state: State) -> Tensor:
        return self.model.text_decoder.cls.predictions.transform(state["answer"][:, 0])

    @property
    def output_layer(self) -> nn.Linear:
        """The map from `read_out`'s feature to the logits of an answer's first token."""
        return self.model.text_decoder.cls.predictions.decoder

    @property
    def read_directly(self) -> set[nn.Module]:
        attentions = map(self.attention, range(len(self.joint_layers)))
        return {self.output_layer, *(part for own in attentions for part in (own.key, own.value))}

    def answer_layer(self, answers: list[str]) -> AnswerLayer:
        found = self.tokenizer(answers, add_special_tokens=False)["input_ids"] if answers else []
        tokens = [ids or [self.tokenizer.unk_token_id] for ids in found]
        layer = self.output_layer
        return AnswerLayer(layer.weight.detach(), layer.bias.detach(), tokens)

    def first_tokens(self, feature: Tensor, answers: Sequence[str]) -> list[tuple[int, float]]:
        layer, firsts = self.answer_layer([]), [int(ids[0]) for ids in self.inner_tokens(answers)]
        log_probs = nn.functional.linear(feature, layer.weight, layer.bias).log_softmax(0)
        return list(zip(firsts, log_probs[firsts].tolist(), strict=True))

    def propose(self, state: State, count: int) -> tuple[Tensor, list[list[Proposal]]]:
        decoding = self.decoding(state)
        features = decoding.start()
        decoding.branch(count)
        return features, decoding.finish()

    def score(
        self, state: State, answers: Sequence[Sequence[str]]
    ) -> tuple[Tensor, list[list[float]]]:
        return score_answers(self, state, answers)

    def decoding(self, state: State) -> Decoding:
        encoded = self.top_state(state, stop=self.text_config.num_hidden_layers)
        return Decoding(self.model.text_decoder, self.tokenizer, self.autocast, encoded)

    def shared_decoding(self, state: State) -> Decoding | None:
        top_is_decoder = self.frozen_joint_layers == self.text_config.num_hidden_layers
        return self.decoding(state) if top_is_decoder else None

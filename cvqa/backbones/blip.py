"""BLIP-VQA: an image tower, a question encoder that attends to it, and an answer decoder."""

from typing import Any

import torch
from torch import Tensor, nn

from cvqa.backbones.base import Backbone, State, Tap, padding_bias
from cvqa.backbones.blip_layers import Past, cross_attend, self_attend, self_attend_alone
from cvqa.backbones.proposal import Proposal

_MAX_ANSWER_TOKENS = 20  # as in the stock `generate`


class Blip(Backbone):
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
        image = self.image_layers[index](image)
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
        answer = state["answer"] if "answer" in state else self._embed(self._start(len(text)), 0)
        answer = self_attend_alone(layer.attention, answer)
        answer = cross_attend(layer.crossattention, answer, text, padding_bias(mask), tap)
        return {**state, "answer": layer.feed_forward_chunk(answer)}

    def read_out(self, state: State) -> Tensor:
        return self.model.text_decoder.cls.predictions.transform(state["answer"][:, 0])

    @property
    def output_layer(self) -> nn.Linear:
        """The map from `read_out`'s feature to the logits of an answer's first token."""
        return self.model.text_decoder.cls.predictions.decoder

    def answer_tokens(self, answers: list[str]) -> list[list[int]]:
        tokens = self.tokenizer(answers, add_special_tokens=False)["input_ids"] if answers else []
        return [ids or [self.tokenizer.unk_token_id] for ids in tokens]

    def propose(self, state: State, count: int) -> tuple[Tensor, list[list[Proposal]]]:
        """Continue the `count` likeliest first tokens greedily. The first is stock `generate`."""
        state = self.top_state(state, stop=self.text_config.num_hidden_layers)
        batch, end = len(state["text"]), self.text_config.sep_token_id
        owner = torch.arange(batch, device=self.device)
        features, log_probs, past = self._decode(self._start(batch), 0, state, owner, None)
        tokens = log_probs.topk(count).indices.flatten()
        answers = [[token] for token in tokens.tolist()]
        rest = torch.zeros(batch * count, device=self.device)
        active = torch.arange(batch * count, device=self.device)
        parents = active // count
        for position in range(1, _MAX_ANSWER_TOKENS):
            going = tokens != end
            if not going.any():
                break
            active, tokens, parents = active[going], tokens[going], parents[going]
            past = [(key[parents], value[parents]) for key, value in past]
            _, log_probs, past = self._decode(tokens, position, state, active // count, past)
            best, tokens = log_probs.max(-1)
            rest[active] += best
            for row, token in zip(active.tolist(), tokens.tolist(), strict=True):
                answers[row].append(token)
            parents = torch.arange(len(active), device=self.device)
        proposals = [
            Proposal(self.tokenizer.decode(ids, skip_special_tokens=True), ids[0], log_prob)
            for ids, log_prob in zip(answers, rest.tolist(), strict=True)
        ]
        return features, [proposals[row * count : (row + 1) * count] for row in range(batch)]

    def _start(self, batch: int) -> Tensor:
        return torch.full((batch,), self.text_config.bos_token_id, device=self.device)

    def _embed(self, tokens: Tensor, position: int) -> Tensor:
        positions = torch.tensor([[position]], device=self.device)
        return self.model.text_decoder.bert.embeddings(tokens[:, None], position_ids=positions)

    def _decode(
        self, tokens: Tensor, position: int, state: State, owner: Tensor, past: list[Past] | None
    ) -> tuple[Tensor, Tensor, list[Past]]:
        """One decoder step; `owner` names the question that each token answers."""
        text, bias = state["text"][owner], padding_bias(state["mask"][owner])
        present = []
        with self.autocast():
            hidden = self._embed(tokens, position)
            for index, layer in enumerate(self.model.text_decoder.bert.encoder.layer):
                hidden, keys = self_attend(
                    layer.attention, hidden, None, past[index] if past else None
                )
                hidden = cross_attend(layer.crossattention, hidden, text, bias)
                hidden = layer.feed_forward_chunk(hidden)
                present.append(keys)
            features = self.read_out({"answer": hidden})
            return features.float(), self.output_layer(features).float().log_softmax(-1), present

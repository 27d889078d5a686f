"""OpenAI's `response_format`: the shapes that one short answer and its confidence can fill."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from cvqa.core.errors import CvqaError
from cvqa.serving.answer import Answer
from cvqa.serving.inputs import clean_options

Schema = dict[str, Any]

_CONFIDENCE = "confidence"
# These keywords constrain nothing.
_ANNOTATIONS = {"title", "description", "default", "examples", "$schema", "$comment", "$defs"}
_SUPPORTED = (
    "cvqa can give a string, an enum of strings or a boolean, alone or as an object's one "
    "property, perhaps beside a number `confidence` from 0 to 1."
)


@dataclass(frozen=True)
class ContentShape:
    """How an answer is written as a message's content."""

    as_json: bool = True
    key: str | None = None
    """The answer's property, if it stands in an object."""
    with_confidence: bool = False
    values: dict[str, str | bool] | None = None
    """The options that the model must choose among, and what is written for each."""

    def content(self, answer: Answer) -> str:
        if not self.as_json:
            return answer.answer
        value: object = self.values[answer.answer] if self.values else answer.answer
        if self.key is not None:
            extra = {_CONFIDENCE: answer.confidence} if self.with_confidence else {}
            value = {self.key: value, **extra}
        return json.dumps(value, ensure_ascii=False)


class NamedSchema(BaseModel):
    definition: Schema = Field(alias="schema")


class ResponseFormat(BaseModel, extra="forbid"):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    def shape(self) -> ContentShape:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise CvqaError("`response_format` has a `json_schema` if that is its type, only then.")
        if self.json_schema is None:
            return ContentShape(self.type == "json_object", "answer", with_confidence=True)
        try:
            return _schema_shape(self.json_schema.definition)
        except CvqaError as error:
            raise CvqaError(f"`response_format` cannot be met. {error} {_SUPPORTED}") from None


def _schema_shape(root: Schema) -> ContentShape:
    schema = _constraints(root, root)
    if schema.get("type") != "object":
        return ContentShape(values=_values(schema))
    _allow_only(schema, "type", "properties", "required", "additionalProperties")
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not isinstance(properties, dict) or not isinstance(required, list):
        raise CvqaError("`properties` must be an object, and `required` a list.")
    if unknown := [name for name in required if name not in list(properties)]:
        raise CvqaError(f"It requires {unknown[0]!r}, which is not among its properties.")
    if len(keys := [name for name in properties if name != _CONFIDENCE]) != 1:
        raise CvqaError(f"It has {len(keys)} properties for an answer.")
    if with_confidence := _CONFIDENCE in properties:
        bounds = {"minimum": 0, "maximum": 1}
        if bounds | _constraints(properties[_CONFIDENCE], root) != bounds | {"type": "number"}:
            raise CvqaError("Its `confidence` is not a number from 0 to 1.")
    values = _values(_constraints(properties[keys[0]], root))
    return ContentShape(key=keys[0], with_confidence=with_confidence, values=values)


def _constraints(schema: object, root: Schema) -> Schema:
    """Without annotations, and with a `$ref` followed, which is how pydantic writes an Enum."""
    own = _without_annotations(schema)
    if list(own) != ["$ref"] or not isinstance(known := root.get("$defs"), dict):
        return own
    return _without_annotations(known.get(str(own["$ref"]).removeprefix("#/$defs/")))


def _without_annotations(schema: object) -> Schema:
    if not isinstance(schema, dict):
        raise CvqaError("A schema in it is missing, or is not an object.")
    return {keyword: value for keyword, value in schema.items() if keyword not in _ANNOTATIONS}


def _values(schema: Schema) -> dict[str, str | bool] | None:
    if (kind := schema.get("type", "string")) == "boolean":
        _allow_only(schema, "type")
        return {"yes": True, "no": False}
    if kind != "string":
        raise CvqaError(f"It asks for the type {kind!r}.")
    _allow_only(schema, "type", "enum")
    if (listed := schema.get("enum")) is None:
        return None
    # The model answers with an option as it was cleaned, and the schema wants it as it was given.
    if len(options := clean_options(listed)) < len(listed):
        raise CvqaError("Its enum repeats a value.")
    return dict(zip(options, listed, strict=True))


def _allow_only(schema: Schema, *keywords: str) -> None:
    if others := schema.keys() - keywords:
        raise CvqaError(f"It uses `{min(others)}`.")

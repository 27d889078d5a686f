"""Which baselines run, and each one's settings.

A block's name is the method's: its class is in the module of that name, and takes these settings.
No method imports this file, so adding one here retrains no other. Each method's main setting has
the value that won in benchmarks/baseline_search.py.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from cvqa.core.plugins import check_name
from cvqa.core.section import Section
from cvqa.experts.params import HeadName


class MethodParams(Section):
    pace: PositiveFloat = Field(1.0, description="multiplies the learning rates")


class OwnParams(MethodParams):
    model_config = ConfigDict(extra="allow")


class GentleParams(MethodParams):
    pace: PositiveFloat = Field(0.3, description="multiplies the learning rates")


class EwcParams(MethodParams):
    weight: NonNegativeFloat = Field(1000.0, description="of the penalty")
    rows: PositiveInt = Field(100, description="of a task, for its Fisher information")


class MasParams(MethodParams):
    weight: NonNegativeFloat = Field(1.0, description="of the penalty")
    rows: PositiveInt = Field(512, description="of a task, for its importances")


class DerParams(MethodParams):
    alpha: NonNegativeFloat = Field(0.3, description="weight of the stored logits")


class DerppParams(DerParams):
    beta: NonNegativeFloat = Field(1.0, description="weight of the stored labels")


class GemParams(MethodParams):
    margin: NonNegativeFloat = Field(0.5, description="least share of each old task's gradient")


class CvsParams(MethodParams):
    alpha: NonNegativeFloat = Field(100.0, description="weight of coherence with the last model")
    beta: NonNegativeFloat = Field(1.0, description="weight of coherence with old answers' centres")


class VqaclParams(GentleParams):
    image_prototypes: PositiveInt = Field(10, description="clusters that stand in for categories")


class DualpromptParams(MethodParams):
    length: PositiveInt = Field(5, description="of each prompt")


class InfloraParams(GentleParams):
    rank: PositiveInt = Field(10, description="of each task's branch")
    energy: float = Field(0.95, gt=0, lt=1, description="share of the first task's inputs to guard")
    rows: PositiveInt = Field(512, description="of a task, for the covariance of its inputs")


class LdamParams(MethodParams):
    margin: NonNegativeFloat = Field(0.5, description="of the rarest answer, as a cosine")


class ErLdamParams(MethodParams):
    margin: NonNegativeFloat = Field(0.03, description="of the rarest answer, as a cosine")


class GclParams(MethodParams):
    margin: NonNegativeFloat = Field(0.03, description="largest noise on a cosine")


class ErGclParams(MethodParams):
    margin: NonNegativeFloat = Field(0.15, description="largest noise on a cosine")


class CltParams(MethodParams):
    weight: NonNegativeFloat = Field(5.0, description="lambda, of feature alignment")
    epsilon: float = Field(1.0, ge=1e-3, description="Sinkhorn's regularisation")
    marginal: Literal["uniform", "labels"] = Field(
        "uniform", description="over prototypes: uniform as published, or the batch's labels"
    )
    orthogonal: Literal["always", "once"] = Field(
        "always", description="at every step as in the code, or once a task as in the supplement"
    )


class RanpacParams(GentleParams):
    width: int = Field(2000, ge=1, le=20000, description="random features; the paper has 10000")


class Overrides(Section):
    """What a variant may change besides its method's settings."""

    memory: int | None = Field(None, ge=0, description="rows, in place of router.buffer")
    head: HeadName | None = Field(
        None, description="in place of the method's own, or of expert.head"
    )


@dataclass(frozen=True)
class Entry:
    """One name in `baselines.methods`."""

    method: str
    settings: MethodParams
    overrides: Overrides
    changed: dict[str, Any]


class BaselineParams(Section):
    methods: list[str] = Field([], description="the blocks below, and variants, to compare with")
    variants: dict[str, dict[str, Any]] = Field(
        {}, description="a name for a method with other settings: {er_50: {method: er, memory: 50}}"
    )
    train: Literal["adapters", "backbone"] = Field(
        "adapters", description="LoRA above the cut, or all of the backbone's layers"
    )
    backbone_learning_rate: PositiveFloat = Field(1e-4, description="when the backbone trains")
    joint: GentleParams = Field(GentleParams(), description="all tasks at once: not continual")
    naive: GentleParams = Field(GentleParams(), description="plain fine-tuning")
    ewc: EwcParams = Field(EwcParams(), description="elastic weight consolidation")
    mas: MasParams = Field(MasParams(), description="memory-aware synapses")
    er: MethodParams = Field(MethodParams(), description="experience replay")
    der: DerParams = Field(DerParams(), description="replay of logits")
    derpp: DerppParams = Field(DerppParams(), description="replay of logits and labels")
    gem: GemParams = Field(GemParams(), description="gradient episodic memory")
    cvs: CvsParams = Field(CvsParams(), description="replay, with features kept coherent")
    vqacl: VqaclParams = Field(VqaclParams(), description="replay, with retrieved prototypes")
    dualprompt: DualpromptParams = Field(DualpromptParams(), description="prompts in attention")
    inflora: InfloraParams = Field(InfloraParams(), description="LoRA that avoids old inputs")
    ldam: LdamParams = Field(LdamParams(), description="wider margins for rare answers")
    gcl: GclParams = Field(GclParams(), description="more noise on rare answers' logits")
    er_ldam: ErLdamParams = Field(ErLdamParams(), description="ldam with replay")
    er_gcl: ErGclParams = Field(ErGclParams(), description="gcl with replay")
    clt: CltParams = Field(CltParams(), description="balanced prototypes, alignment and replay")
    ranpac: RanpacParams = Field(RanpacParams(), description="ridge regression on random features")

    def entry(self, name: str) -> Entry:
        changed = dict(self.variants.get(name, {"method": name}))
        if (method := changed.pop("method", None)) is None:
            raise ValueError(f"the variant {name} needs a `method`. {_CHOICES}")
        check_name(
            "baselines",
            method,
            METHODS,
            "a method" if name in self.variants else "a method or variant",
        )
        if method == "clt" and changed.get("head") not in (None, "balanced"):
            raise ValueError(f"the variant {name} changes the head, but clt needs the balanced one")
        # A user's class says what its settings are, and they are checked when it is planned.
        own = getattr(self, method) if method in METHODS else OwnParams()
        known = [*type(own).model_fields, *Overrides.model_fields]
        if method in METHODS and (unknown := [key for key in changed if key not in known]):
            raise ValueError(f"the variant {name} sets {unknown[0]}, but {method} has {known}")
        overrides = {key: changed[key] for key in Overrides.model_fields if key in changed}
        settings = own.model_dump() | {k: v for k, v in changed.items() if k not in overrides}
        try:
            return Entry(method, type(own)(**settings), Overrides(**overrides), changed)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"in the variant {name}, {first['loc'][0]}: {first['msg']}") from None

    def check_generative(self) -> None:
        for name in self.methods:
            entry = self.entry(name)
            if entry.method in set(METHODS) - {*_WITHOUT_HEAD} or entry.overrides.head:
                raise ValueError(
                    f"the baseline {name} needs a head, which a generative model lacks. "
                    f"Choose from {', '.join(_WITHOUT_HEAD)}"
                )
        if self.methods and self.train == "backbone":
            raise ValueError("on a generative model, baselines.train must be adapters")

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        for name in (*self.variants, *self.methods):
            if ".py:" in name:
                raise ValueError(
                    f"give {name} a short name, as in variants: {{mine: {{method: {name}}}}}"
                )
            # DVC pastes these names into commands and paths.
            if (name in METHODS and name in self.variants) or not re.fullmatch(
                r"[a-z][a-z0-9_-]*", name
            ):
                raise ValueError(
                    f"a variant cannot be called {name!r}: start with a letter, use a-z, 0-9, _ "
                    "and -, and take no method's name"
                )
        if twice := [name for name, count in Counter(self.methods).items() if count > 1]:
            raise ValueError(f"methods lists {twice[0]} twice")
        for name in (*self.variants, *self.methods):
            self.entry(name)
        return self


METHODS = [
    name
    for name, field in BaselineParams.model_fields.items()
    if isinstance(field.default, MethodParams)
]
_CHOICES = f"The methods are: {', '.join(METHODS)}"
_WITHOUT_HEAD = ("joint", "naive", "er")

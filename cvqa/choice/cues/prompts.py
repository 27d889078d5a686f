"""What a model is asked. Replies are stored by these words, so editing them asks again."""

from cvqa.choice.cues.cue import CueRequest
from cvqa.choice.cues.params import PromptName

GUIDANCE: dict[PromptName, str] = {
    "full": (
        "Think about what would settle this question for someone who looks at the picture. "
        "For an object, that is its parts, shape and colour. For a count, it is how many stand "
        "apart. For writing, it is the letters. For a place or a relation, it is what lies next "
        "to what. Be concrete, tell the options apart, and do not say which is correct."
    ),
    "minimal": "Give visual cues for the options.",
}

_JSON_FORM = """\
Reply with JSON alone, with one entry for each option, in their order:
{"options": [{"positive": [CUE, CUE], "negative": [CUE, CUE]}]}
Positive cues must be in the picture if that option is the answer, and negative cues must not be. \
A CUE is a list of three short noun phrases that word the same thing differently."""


def json_prompt(request: CueRequest, prompt: PromptName, attempt: int) -> str:
    options = "\n".join(f"{number}. {text}" for number, text in enumerate(request.options, 1))
    again = f"\nThis is try {attempt + 1}: choose cues that are easier to see." if attempt else ""
    asked = f"Question: {request.question}\nOptions:\n{options}"
    return f"{GUIDANCE[prompt]}\n{asked}\n{_JSON_FORM}{again}"

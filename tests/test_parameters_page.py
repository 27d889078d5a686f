"""docs/parameters.md shows what the code has. Running this module renews the page."""

from pathlib import Path

from cvqa.pipeline.params_file import every_parameter

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"


def renewed():
    introduction = PAGE.read_text(encoding="utf-8").partition("```yaml\n")[0]
    return f"{introduction}```yaml\n{every_parameter()}```\n"


def test_the_page_has_every_parameter_with_its_default():
    advice = "Renew the page with `python -m tests.test_parameters_page`."
    assert PAGE.read_text(encoding="utf-8") == renewed(), advice


if __name__ == "__main__":
    PAGE.write_text(renewed(), encoding="utf-8")

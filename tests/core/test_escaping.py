import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from cvqa.core.escaping import markdown_text, one_line, printable


@given(st.text(st.characters(max_codepoint=0xE000)))
def test_no_control_character_is_left(text):
    for shown in (printable(text).replace("\n", "").replace("\t", ""), markdown_text(text)):
        assert {"Cc", "Cs"}.isdisjoint(map(unicodedata.category, shown))
    assert printable(printable(text)) == printable(text)


def test_text_that_needs_invisible_characters_keeps_them():
    persian, family = "\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f469\u200d\U0001f467"
    assert one_line(f"{persian}\n{family}\x1b") == f"{persian} {family}\\x1b"

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvqa.metrics.accuracy import normalize_answer

WORDS = st.lists(st.sampled_from(["red", "dog", "two", "dont", "10", "man's", "café"]), min_size=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Dog.", "dog"),
        ("None", "0"),
        ("two", "2"),
        ("eleven", "eleven"),
        ("1,000", "1000"),
        ("3.5", "3.5"),
        ("5.", "5"),
        (".5", ".5"),
        ("a", ""),
        ("t-shirt", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("black,white", "black white"),
        ("1,000-2,000", "10002000"),
        ("u.s.a.", "usa"),
        ("10:30", "10:30"),
        ("50%", "50%"),
        ("man's", "man's"),
        ("dont", "don't"),
        ("twas", "'twas"),
        ("couldnt've couldn'tve couldntve", "couldn't've couldn't've couldntve"),
        ("t-shirt\t-red", "tshirt red"),
    ],
)
def test_official_spellings(text, expected):
    assert normalize_answer(text) == expected


def test_the_official_scripts_accidents_are_kept():
    assert normalize_answer("Im") == "im"
    assert normalize_answer("lets shes") == "lets shes"
    assert normalize_answer("somebody'd") == "somebodyd"
    assert normalize_answer("x" + "." * 34) == "x.."


@given(st.text())
def test_any_text_gives_single_spaced_words_without_marks_or_articles(text):
    words = (normalized := normalize_answer(text)).split()
    assert normalized == " ".join(words)
    assert not set(normalized) & set(';/[]"{}()=+\\_-><@`,?!')
    assert not set(words) & {"a", "an", "the"}


@given(WORDS, st.sampled_from([" ", "  ", "\t", "\n", ", ", " the "]), st.sampled_from(".!? "))
def test_case_spacing_articles_and_punctuation_do_not_matter(words, gap, end):
    assert normalize_answer(gap.join(words).upper() + end) == normalize_answer(" ".join(words))

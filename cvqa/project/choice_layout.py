"""Where a multiple-choice project keeps the files that a continual one lacks."""

from pathlib import Path

DATA = Path("data/choice/questions")
QUESTIONS = DATA / "questions.parquet"
SUMMARY = DATA / "summary.json"
FEATURES = Path("data/choice/features.parquet")
CUES = Path("data/choice/cues")
TRAINING_CUES = CUES / "train.parquet"
OTHER_PROMPT_CUES = CUES / "other_prompt.parquet"
TEST_CUES = CUES / "test.parquet"
REPLIES = CUES / "replies.parquet"
MIXTURE = Path("data/choice/mixture.safetensors")
PREDICTIONS = Path("data/choice/predictions.parquet")
METRICS = Path("reports/choice.json")
STUDIES = Path("reports/choice_studies.json")

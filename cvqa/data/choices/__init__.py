"""Reading questions with options, for the stream and for the multiple-choice pipeline."""

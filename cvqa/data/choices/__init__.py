"""Reading questions with options. The open-ended stream is read without any of this."""

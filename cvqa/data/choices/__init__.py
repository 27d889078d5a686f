"""Reading questions with options, for the stream and for CoGR-MoE."""

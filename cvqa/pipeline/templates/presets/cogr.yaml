# Multiple-choice questions with CoGR-MoE, in place of the continual pipeline
pipeline: choice

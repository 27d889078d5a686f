"""Multiple-choice questions, answered by CoGR-MoE (Zeng, Lu and Wang, arXiv:2604.16930)."""

"""One LoRA adapter and head per task: training, saving, and the tables of their answers."""

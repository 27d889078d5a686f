"""Keeping trained experts: what each was made from, and whether it must be trained again."""

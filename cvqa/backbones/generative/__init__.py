"""Generative vision-language models, whose experts answer in their own words."""

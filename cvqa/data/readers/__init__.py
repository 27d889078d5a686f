"""Files in, rows of named cells out. Each file type has one reader, chosen in any_file.py."""

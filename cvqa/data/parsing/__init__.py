"""From the rows of users' files to checked questions."""

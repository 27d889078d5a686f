"""All that cvqa knows of the formats of earlier releases. Nothing else does.

`records`, `tables` and `models` translate as they read, since saved models, experts and retired
tasks are never rewritten. `projects` and `experts` are what `cvqa upgrade` runs.
"""

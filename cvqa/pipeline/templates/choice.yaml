# questions -> features, cues -> mixture -> evaluate -> model, report; studies -> report
#
# Each command runs the file of that name in cvqa's stages/ folder.
stages:
  # DVC cannot see imports or installed packages. This takes a moment on every run, and changes
  # data/inputs/choice/<stage>.json only when that stage's code or source files have changed.
  inputs:
    cmd: python -m cvqa.stage inputs
    always_changed: true
    outs:
      - data/inputs

  questions:
    cmd: python -m cvqa.stage choice/questions
    deps:
      - data/inputs/choice/questions.json
    params:
      - stream
      - choice_data
    outs:
      - data/choice/questions

  features:
    cmd: python -m cvqa.stage choice/features
    deps:
      - data/inputs/choice/features.json
      - data/choice/questions/questions.parquet
    params:
      - backbone
    outs:
      - data/choice/features.parquet

  # Persisted, because it holds every reply that a model was ever asked for.
  cues:
    cmd: python -m cvqa.stage choice/cues
    deps:
      - data/inputs/choice/cues.json
      - data/choice/questions/questions.parquet
    params:
      - backbone.precision
      - cues
      - choice_studies.run
    outs:
      - data/choice/cues:
          persist: true

  mixture:
    cmd: python -m cvqa.stage choice/mixture
    deps:
      - data/inputs/choice/mixture.json
      - data/choice/questions/questions.parquet
      - data/choice/features.parquet
      - data/choice/cues/train.parquet
    params:
      - backbone
      - mixture
    outs:
      - data/choice/mixture.safetensors

  evaluate:
    cmd: python -m cvqa.stage choice/evaluate
    deps:
      - data/inputs/choice/evaluate.json
      - data/choice/questions/questions.parquet
      - data/choice/features.parquet
      - data/choice/cues/train.parquet
      - data/choice/mixture.safetensors
    params:
      - backbone
    outs:
      - data/choice/predictions.parquet
      - reports/choice.json:
          cache: false

  model:
    cmd: python -m cvqa.stage choice/model
    deps:
      - data/inputs/choice/model.json
      - data/choice/questions/summary.json
      - data/choice/features.parquet
      - data/choice/mixture.safetensors
      - reports/choice.json
    params:
      - backbone
    outs:
      - data/model

  # Does nothing until choice_studies.run names some.
  studies:
    cmd: python -m cvqa.stage choice/studies
    deps:
      - data/inputs/choice/studies.json
      - data/choice/questions/questions.parquet
      - data/choice/features.parquet
      - data/choice/cues
    params:
      - backbone
      - cues
      - mixture
      - choice_studies
    outs:
      - reports/choice_studies.json

  report:
    cmd: python -m cvqa.stage choice/report
    deps:
      - data/inputs/choice/report.json
      - data/choice/questions/summary.json
      - data/choice/predictions.parquet
      - reports/choice.json
      - reports/choice_studies.json
    params:
      - backbone
      - report
    outs:
      - reports/index.html
      - reports/figures
      - reports/tables
      - reports/results.md:
          cache: false

metrics:
  - reports/choice.json

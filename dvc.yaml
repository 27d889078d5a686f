# stream -> features -> expert@task -> tables -> steps -> router@task -> calibrate -> evaluate
# features -> baseline@method; evaluate and the baselines -> compare -> report
#
# Each command runs the file of that name in cvqa's stages/ folder.
stages:
  # DVC cannot see imports or installed packages. This takes a moment on every run, and changes
  # data/inputs/<stage>.json only when that stage's source files have changed, or its code. For
  # features, experts, tables and baselines, only the version of their results counts as code.
  inputs:
    cmd: python -m cvqa.stage inputs
    always_changed: true
    outs:
      - data/inputs
      - data/baselines/methods.json

  stream:
    cmd: python -m cvqa.stage stream
    deps:
      - data/inputs/stream.json
    params:
      - stream
    outs:
      - data/stream

  # Persisted outputs are checked file by file, and only those out of date are made again.
  features:
    cmd: python -m cvqa.stage features
    deps:
      - data/inputs/features.json
      - data/stream/tasks
    params:
      - backbone
      - features
    outs:
      - data/features:
          persist: true
      - data/embeddings:
          persist: true

  expert:
    foreach: ${stream.tasks}
    do:
      cmd: python -m cvqa.stage expert "${item}"
      deps:
        - data/inputs/experts/${item}.json
        - data/stream/tasks/${item}.parquet
        - data/features/${item}.parquet
      params:
        - backbone
        - expert
      outs:
        - data/experts/${item}

  tables:
    cmd: python -m cvqa.stage tables
    deps:
      - data/inputs/tables.json
      - data/stream/tasks
      - data/features
      - data/experts
    params:
      - expert
      - tables
    outs:
      - data/tables:
          persist: true

  steps:
    cmd: python -m cvqa.stage steps
    deps:
      - data/inputs/steps.json
      - data/features
      - data/embeddings
      - data/tables
    params:
      - stream.tasks
      - router
    outs:
      - data/steps

  router:
    foreach: ${stream.tasks}
    do:
      cmd: python -m cvqa.stage router "${item}"
      deps:
        - data/inputs/router.json
        - data/steps/${item}.parquet
      params:
        - router
      outs:
        - data/routers/${item}.safetensors

  calibrate:
    cmd: python -m cvqa.stage calibrate
    deps:
      - data/inputs/calibrate.json
      - data/stream/tasks
      - data/features
      - data/embeddings
      - data/tables
      - data/routers
    params:
      - stream.tasks
      - router
      - aggregate
      - abstain
    outs:
      - data/calibration.json

  evaluate:
    cmd: python -m cvqa.stage evaluate
    deps:
      - data/inputs/evaluate.json
      - data/stream/tasks
      - data/features
      - data/embeddings
      - data/tables
      - data/routers
      - data/calibration.json
    params:
      - stream.tasks
      - router.inputs
      - aggregate.top_k
    outs:
      - data/predictions.parquet
      - reports/metrics.json:
          cache: false
      - reports/plots:
          cache: false

  model:
    cmd: python -m cvqa.stage model
    deps:
      - data/inputs/model.json
      - data/stream/summary.json
      - data/features
      - data/embeddings
      - data/experts
      - data/routers
      - data/calibration.json
      - reports/metrics.json
    params:
      - stream.tasks
      - backbone
      - features
      - expert
      - tables
      - router
      - aggregate
      - abstain
    outs:
      - data/model

  # Does nothing until studies.run names some.
  studies:
    cmd: python -m cvqa.stage studies
    deps:
      - data/inputs/studies.json
      - data/stream/tasks
      - data/features
      - data/embeddings
      - data/tables
    params:
      - stream.tasks
      - router
      - aggregate
      - studies
    outs:
      - reports/studies.json

  # None until baselines.methods names some. Each has its own settings in its file of inputs, in
  # place of `params`, so that adding or changing one reruns no other.
  baseline:
    foreach: ${baselines.methods}
    do:
      cmd: python -m cvqa.stage baseline "${item}"
      deps:
        - data/inputs/baselines/${item}.json
        - data/stream/tasks
        - data/features
      outs:
        - data/baselines/${item}

  # Also measures our own model on rare answers, so it has work to do without baselines.
  compare:
    cmd: python -m cvqa.stage compare
    deps:
      - data/inputs/compare.json
      - data/stream/tasks
      - data/experts
      - data/tables
      - data/predictions.parquet
      - data/baselines
    params:
      - stream.tasks
      - router
      - aggregate.calibrate
      - baselines.methods
      - long_tail
    outs:
      - reports/comparison_details.json
      - reports/comparison.json:
          cache: false

  # The page shows users' images, so DVC caches it and Git never holds it.
  report:
    cmd: python -m cvqa.stage report
    deps:
      - data/inputs/report.json
      - data/stream
      - data/features
      - data/embeddings
      - data/tables
      - data/calibration.json
      - data/predictions.parquet
      - reports/metrics.json
      - reports/studies.json
      - reports/comparison_details.json
    params:
      - stream
      - backbone
      - features
      - expert
      - expert_by_task
      - tables
      - router
      - aggregate
      - abstain
      - studies
      - baselines
      - long_tail
      - report
    outs:
      - reports/index.html
      - reports/figures
      - reports/tables
      - reports/results.md:
          cache: false
      - reports/accuracy_matrix.vl.json:
          cache: false

metrics:
  - reports/metrics.json
  - reports/comparison.json

plots:
  - reports/plots/accuracy_matrix.csv:
      title: Accuracy on each task after each step
      x: task
      y: accuracy
      template: reports/accuracy_matrix.vl.json
  - reports/plots/reliability.csv:
      title: Reliability
      x: confidence
      y: score
      x_label: Confidence
      y_label: Mean score
  - reports/plots/risk_coverage.csv:
      title: Risk against coverage
      x: coverage
      y: risk
      x_label: Coverage (% answered)
      y_label: Risk (% error)

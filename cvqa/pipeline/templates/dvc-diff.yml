# Shows in the job summary how params.yaml and reports/metrics.json differ from the default branch.
# It compares what is committed and runs no stage, so commit both after `dvc repro`.
name: dvc diff

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  diff:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      DVC_NO_ANALYTICS: "1"
      BASE: origin/${{ github.event.repository.default_branch }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install 'dvc>=3.66,<4'
      - name: Write the summary
        shell: bash
        run: |
          has_metrics() { git ls-tree --name-only "$1" reports/ | grep -qE '/(metrics|choice)\.json$'; }
          differences() {
            table=$(dvc "$1" diff --md "$BASE" HEAD) || return
            if (($(grep -c '^|' <<<"$table") > 2)); then echo "$table"; else echo "No change."; fi
          }
          {
            printf '## Parameters\n\n'
            differences params
            printf '\n## Metrics\n\n'
            if ! has_metrics HEAD; then
              echo "This branch has no reports/metrics.json. Run the pipeline and commit it."
            elif ! has_metrics "$BASE"; then
              printf 'The default branch has no metrics to compare with.\n\n'
              cat reports/results.md 2>/dev/null || dvc metrics show --md
            else
              metrics=$(differences metrics)
              # A task that only one side has is new or removed, and shows "-" on the other.
              relabelled=$(awk -F '|' '$3 ~ /\.test_labels *$/ && $4 ~ /:/ && $5 ~ /:/ {
                split($3, name, "."); printf "%s`%s`", separator, name[2]; separator = ", " }' <<<"$metrics")
              if [ -n "$relabelled" ]; then
                printf '**Test labels have changed** in %s, so the two sides were scored on' "$relabelled"
                printf ' different questions or answers.\n\n'
              fi
              # Nested metrics have a dot in their name, and there are many.
              awk -F '|' '$3 !~ /\./' <<<"$metrics"
              printf '\n<details><summary>Every metric</summary>\n\n%s\n\n</details>\n' "$metrics"
            fi
          } >>"$GITHUB_STEP_SUMMARY"

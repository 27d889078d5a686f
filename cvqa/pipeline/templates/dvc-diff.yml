# `diff` shows in the job summary how the parameters, metrics and tables differ from the default
# branch. It compares what is committed and runs no stage, so commit them after `dvc repro`.
#
# `rerun` pulls the tables from the DVC remote, reruns the cheap stages for this branch's
# params.yaml, and publishes the report without its examples. To turn it on, set the repository
# variable CVQA_INSTALL to what pip should install, one on each line: cvqa, and any extra that the
# remote needs, such as dvc[s3]. Put the text of a .dvc/config.local with the remote's credentials in
# the secret DVC_CONFIG.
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
          # DVC's own Markdown escapes nothing.
          differences() {
            dvc "$1" diff --json "$BASE" HEAD | python -c '
          import json, re, sys

          def cell(value):
              text = "-" if value is None else str(round(value, 5) if type(value) is float else value)
              markup = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?i:(?<=www)\.)"
              return re.sub(markup, r"\\\g<0>", " ".join(text.split()))

          rows = [
              " | ".join(map(cell, [path, name, *map(change.get, ("old", "new", "diff"))]))
              for path, changes in json.load(sys.stdin).items()
              for name, change in sorted(changes.items())
          ]
          head = ["Path | Name | Default branch | This branch | Change", " | ".join(["---"] * 5)]
          print("\n".join(f"| {row} |" for row in head + rows) if rows else "No change.")'
          }
          {
            printf '## Parameters\n\n'
            differences params
            printf '\n## Metrics\n\n'
            if ! has_metrics HEAD; then
              echo "This branch has no reports/metrics.json. Run the pipeline and commit it."
            elif ! has_metrics "$BASE"; then
              printf 'The default branch has no metrics to compare with.\n\n'
              cat reports/results.md 2>/dev/null || differences metrics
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
      - name: Add the tables of baselines and sweeps
        shell: python
        run: |
          import json, os, pathlib, re, subprocess

          def plain(text):
              return re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", " ".join(text.split()))

          def cell(metric, now, then):
              digits = 3 if metric == "ece" else 1
              change = "" if None in (now, then) else f" ({now - then:+z.{digits}f})"
              return "" if now is None else f"{now:z.{digits}f}{change}"

          reports, lines = pathlib.Path("reports"), []
          for path in [*reports.glob("comparison.json"), *sorted(reports.glob("sweeps/*/means.json"))]:
              if not (rows := json.loads(path.read_bytes())):
                  continue
              shown = ["git", "show", f"{os.environ['BASE']}:{path.as_posix()}"]
              base = json.loads(subprocess.run(shown, capture_output=True).stdout or "{}")
              metrics = list(next(iter(rows.values())))
              title = "Baselines" if path.parent == reports else f"Sweep {plain(path.parent.name)}"
              lines += ["", f"## {title}", "", "In brackets is the change from the default branch.", ""]
              lines += [f"| | {' | '.join(map(plain, metrics))} |", "|---" * (len(metrics) + 1) + "|"]
              for name, row in rows.items():
                  cells = [cell(m, row[m], base.get(name, {}).get(m)) for m in metrics]
                  lines.append(f"| {plain(name)}{'' if name in base else ' (new)'} | {' | '.join(cells)} |")
              if (table := path.with_name("table.md")).exists():
                  text = table.read_text(encoding="utf-8").partition("\n")[2]
                  lines += ["", f"<details><summary>With deviations</summary>\n{text}\n</details>"]
          with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8") as summary:
              summary.write("\n".join(lines) + "\n")

  rerun:
    if: vars.CVQA_INSTALL != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      DVC_NO_ANALYTICS: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install cvqa
        env:
          CVQA_INSTALL: ${{ vars.CVQA_INSTALL }}
        run: python -m pip install --requirement <(printenv CVQA_INSTALL)
      - name: Pull the tables
        env:
          DVC_CONFIG: ${{ secrets.DVC_CONFIG }}
        run: |
          printenv DVC_CONFIG >.dvc/config.local
          dvc pull >/dev/null 2>&1 || { echo "error: dvc pull failed. Run dvc push, and check DVC_CONFIG." >&2; exit 1; }
          rm .dvc/config.local
      - name: Rerun the cheap stages
        run: |
          # The source data need not be here, so a change to how it is read cannot be rerun.
          refuse() { echo "error: $1 has changed. Run that where the data is." >&2; exit 1; }
          rule() { python -c 'import json; print(json.load(open("data/inputs/stream.json")).get("scoring"))'; }
          status=$(dvc status stream --json)
          if grep -q '"params.yaml"' <<<"$status"; then refuse "The block stream of params.yaml"; fi
          locked=$(rule)
          dvc freeze stream
          # The report is published, so it gets no example. A mistake in params.yaml shows here.
          python -c '
          import pathlib, sys
          from cvqa.pipeline.params_file import update_params
          sys.tracebacklimit = 0
          update_params(pathlib.Path("params.yaml"), {"report": {"examples": 0}})'
          # What a stage prints can quote the data, so the log only names the stages.
          set -o pipefail
          dvc repro 2>&1 | sed -n "/^Running stage '[a-z0-9_@-]*':$/p" ||
            { echo "error: a stage failed. Run dvc repro on your own machine to see why." >&2; exit 1; }
          if [ "$(rule)" != "$locked" ]; then refuse "The code of a scoring rule"; fi
          {
            printf '## Changes from the committed metrics\n\n'
            dvc metrics diff --json | python -c '
          import json, sys
          from cvqa.core.escaping import markdown_text

          print("| Metric | Committed | Rerun | Change |\n|---|---|---|---|")
          for name, change in json.load(sys.stdin).get("reports/metrics.json", {}).items():
              if "." not in name:
                  values = (change.get(side) for side in ("old", "new", "diff"))
                  cells = ("-" if value is None else f"{value:g}" for value in values)
                  print("|", markdown_text(name), "|", " | ".join(cells), "|")'
            printf '\n'
            cat reports/results.md
          } >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: reports

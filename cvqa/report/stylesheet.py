"""The look of the page. Colour only repeats what the words say."""

STYLESHEET = """
:root { --good: #0072b2; --bad: #d55e00; --soft: #59636e; --line: #d8dee4; color-scheme: light; }
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.7rem; margin: 0; }
h2 { font-size: 1.35rem; margin: 2.5rem 0 .75rem; border-bottom: 1px solid var(--line); }
h3 { font-size: 1rem; margin: 1.75rem 0 0; }
p { margin: .35rem 0; }
a, summary { color: var(--good); cursor: pointer; }
nav { display: flex; flex-wrap: wrap; gap: .25rem 1.25rem; margin-top: 1.25rem; }
details { margin: .6rem 0; }
.caption { color: var(--soft); font-size: .9rem; }

.cards { display: grid; gap: 1rem; margin: 1rem 0;
  grid-template-columns: repeat(auto-fill, minmax(min(18rem, 100%), 1fr)); }
.verdicts:has(> :nth-child(4)) {
  grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); }
.card { border: 1px solid var(--line); border-top: 4px solid #8c959f; border-radius: 4px;
  padding: .8rem 1rem; min-width: 0; break-inside: avoid; }
.card.good { border-top-color: var(--good); }
.card.bad { border-top-color: var(--bad); }
.card h3, .warnings h3 { margin: 0; }
.card img { display: block; width: 100%; height: 13rem; object-fit: contain; margin-bottom: .5rem; }
.answer { font-size: 1.3rem; font-weight: 650; line-height: 1.25; }
.warnings { background: #fff8e6; border-left: 4px solid #e69f00; padding: .7rem 1rem; }
.warnings ul { margin: .25rem 0 0; padding-left: 1.2rem; }

figure { margin: 1.5rem 0; break-inside: avoid; }
figure img { max-width: 100%; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; margin: .4rem 0; }
th, td { padding: .25rem .6rem; text-align: left; vertical-align: top;
  border-bottom: 1px solid var(--line); }
th { vertical-align: bottom; border-bottom-color: var(--soft); }
.number { text-align: right; font-variant-numeric: tabular-nums; }
td.number, #claims td:nth-child(2) { white-space: nowrap; }
small { color: var(--soft); font-weight: 400; }
[id$=_differences] small, [id^=comparison] small { display: block; }
.clear, #claims td:nth-child(2) { font-weight: 700; }
#study_settings td:last-child { font-family: ui-monospace, monospace; font-size: .8rem; }
.votes { width: 100%; table-layout: fixed; color: var(--soft); }
.votes td { padding: .1rem .25rem; }
.votes td.number { width: 2.5rem; }
.pooled { color: #1f2328; font-weight: 650; }
"""

"""The report as one HTML file, with no script and nothing to fetch.

The template is Python source so that the stage's fingerprint, which follows imports, covers it.
"""

import base64
from collections.abc import Mapping

from jinja2 import Environment, StrictUndefined

from cvqa.report.parts import Report
from cvqa.report.stylesheet import STYLESHEET

_TEMPLATE = """\
{% macro grid(table) %}
<p class="caption">{{ table.caption }}</p>
<div class="scroll"><table id="{{ table.name }}">
{% set numeric = table.numeric %}
<thead><tr>
  {% for name in table.columns %}
  <th scope="col"{% if numeric[loop.index0] %} class="number"{% endif %}>{{ name }}</th>
  {% endfor %}
</tr></thead>
<tbody>
{% for row in table.rows %}
<tr>
  {% for cell in row %}
  {% if cell is none %}
  <td></td>
  {% elif cell is string %}
  <td>{{ cell }}</td>
  {% else %}
  <td class="number{% if cell.signed and cell.excludes_zero %} clear{% endif %}">
    {{- cell.figure }}{% if cell.margin %} <small>{{ cell.margin }}</small>{% endif %}</td>
  {% endif %}
  {% endfor %}
</tr>
{% endfor %}
</tbody>
</table></div>
{% endmacro %}
{% macro votes(shown) %}
<table class="votes">
{% for vote in shown %}
<tr{% if vote.pooled %} class="pooled"{% endif %}>
  <td>{{ vote.expert }}</td><td>{{ vote.answer }}</td>
  <td class="number">{{ "%.2f" | format(vote.weight) }}</td>
</tr>
{% endfor %}
</table>
{% endmacro %}
{% macro card(example) %}
{% set row = example.row %}
<article class="card {{ 'good' if example.right else 'bad' }}">
  {% if example.jpeg %}
  <img src="data:image/jpeg;base64,{{ example.jpeg | base64 }}" alt="The image asked about">
  {% else %}
  <p class="caption">The image could not be read on this machine.</p>
  {% endif %}
  <h3>{{ row.question }}</h3>
  <p>{{ "Right" if example.right else "Wrong" }}: <b>{{ row.answer }}</b>, with confidence
    {{ "%.2f" | format(row.confidence) }}{% if row.abstained %} (withheld){% endif %}</p>
  <p class="caption">Task {{ row.task }}. References:
    {% for answer, count in example.references %}
    {{ answer }}{% if count > 1 %} ({{ count }}){% endif %}{{ "." if loop.last else "," }}
    {% endfor %}
    {% if row.untrained_answer is not none %}Untrained: {{ row.untrained_answer }}.{% endif %}
  </p>
  {{ votes(example.votes[:5]) }}
  {% if example.votes[5:] %}
  <details><summary>The other experts</summary>{{ votes(example.votes[5:]) }}</details>
  {% endif %}
</article>
{% endmacro %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>cvqa report</title>
<style>{{ stylesheet | safe }}</style>
</head>
<body>
<header>
<h1>cvqa report</h1>
<p class="caption">{{ subject }} Ranges are 95% intervals,
  resampled by image. A difference is bold if its interval excludes 0.</p>
</header>
<main>
<section class="cards verdicts" aria-label="Verdicts">
{% for verdict in verdicts %}
<article class="card {{ verdict.tone }}">
  <h3>{{ verdict.question }}</h3>
  <p class="answer">{{ verdict.answer }}</p>
  <p>{{ verdict.reasons }}</p>
</article>
{% endfor %}
</section>
{% if warnings %}
<section class="warnings">
<h3>Warnings</h3>
<ul>{% for warning in warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
</section>
{% endif %}
<nav>
{% for section in sections %}<a href="#part{{ loop.index }}">{{ section.title }}</a> {% endfor %}
</nav>
{% for section in sections %}
<section id="part{{ loop.index }}">
<h2>{{ section.title }}</h2>
{% for part in section.parts %}
{% if part.chart %}
<figure>
  <img src="data:image/svg+xml;base64,{{ images[part.chart.name] | base64 }}"
    alt="{{ part.chart.caption }}">
  <figcaption class="caption">{{ part.chart.caption }}</figcaption>
</figure>
{% elif part.folded %}
<details><summary>{{ part.table.title }}</summary>{{ grid(part.table) }}</details>
{% else %}
{% if part.table.title != section.title %}<h3>{{ part.table.title }}</h3>{% endif %}
{{ grid(part.table) }}
{% endif %}
{% endfor %}
{% if section.examples %}
<p class="caption">Drawn at random, right and wrong in turn. Under each are the experts, their top
  answers and the router's weights; those in bold were pooled.</p>
<div class="cards">{% for example in section.examples %}{{ card(example) }}{% endfor %}</div>
{% endif %}
</section>
{% endfor %}
</main>
</body>
</html>
"""


def render_page(report: Report, images: Mapping[str, bytes]) -> str:
    """`images` holds each chart's SVG, by its name."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.from_string(_TEMPLATE).render(
        vars(report), stylesheet=STYLESHEET, images=images
    )

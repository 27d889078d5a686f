"""A heat map for `dvc plots show`, none of whose own templates can draw a matrix of values.

The report stage writes it into the project, so that it never lags behind an upgrade of cvqa.
"""

_IN_STREAM_ORDER = {"field": "step", "op": "min"}

ACCURACY_MATRIX = {
    "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
    "data": {"values": "<DVC_METRIC_DATA>"},
    "title": "<DVC_METRIC_TITLE>",
    # DVC reads every CSV cell as text.
    "transform": [
        {"calculate": f"toNumber(datum.{field})", "as": field} for field in ("step", "accuracy")
    ],
    "facet": {"column": {"field": "rev", "type": "nominal", "title": None}},
    "spec": {
        "width": {"step": 32},
        "height": {"step": 24},
        "encoding": {
            "x": {"field": "task", "type": "nominal", "sort": _IN_STREAM_ORDER},
            "y": {"field": "step", "type": "ordinal"},
        },
        "layer": [
            {
                "mark": "rect",
                "encoding": {
                    "color": {
                        "field": "accuracy",
                        "type": "quantitative",
                        "scale": {"scheme": "cividis", "domain": [0, 100]},
                    }
                },
            },
            {
                "mark": "text",
                "encoding": {
                    "text": {"field": "accuracy", "type": "quantitative", "format": ".1f"},
                    "color": {
                        "condition": {"test": "datum.accuracy > 50", "value": "black"},
                        "value": "white",
                    },
                },
            },
        ],
    },
}

"""Renders the HTML report from `template.html`.

Text from the user's data cannot inject markup: it is either autoescaped or inside an image.
"""

import base64
import io
import warnings

from jinja2 import Environment, PackageLoader, StrictUndefined

from ppcrs import __version__
from ppcrs._utils.formatting import format_percent
from ppcrs.evaluation._recommendation import ACCURACY_TOLERANCE, BALANCED_ACCURACY_TOLERANCE
from ppcrs.evaluation._results import ComparisonData
from ppcrs.evaluation.report import text
from ppcrs.evaluation.report.availability import can_plot

# The recall table has a column for at most this many classes.
_MAX_CLASS_COLUMNS = 40


def render_html(comparison: ComparisonData) -> str:
    """Return the report as a self-contained HTML document."""
    environment = Environment(
        loader=PackageLoader("ppcrs.evaluation.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    rows = text.get_completed_rows(comparison)
    formatters = text.COLUMN_FORMATTERS | {
        "ideal distance": lambda row: format_percent(row.ideal_distance)
    }
    recalls = comparison.recalls.iloc[:, :_MAX_CLASS_COLUMNS].map(format_percent)
    return environment.get_template("template.html").render(
        dataset=comparison.dataset,
        recommendation_text=text.format_recommendation(comparison),
        recommended=comparison.recommendation,
        command=comparison.command,
        formatters=formatters,
        rows=rows,
        incomplete_lines=text.describe_incomplete_methods(comparison),
        images=_render_images(comparison) if rows and can_plot() else None,
        classes=list(comparison.dataset.class_sizes.items())[:_MAX_CLASS_COLUMNS],
        recalls=recalls.itertuples(name=None),
        accuracy_tolerance=ACCURACY_TOLERANCE,
        balanced_accuracy_tolerance=BALANCED_ACCURACY_TOLERANCE,
        version=__version__,
    )


def _render_images(comparison: ComparisonData) -> dict[str, str]:
    """Return each plot as a base64-encoded SVG, by title."""
    from matplotlib import rc_context

    from ppcrs.evaluation.report.plots import draw_panels, make_panels

    images = {}
    for title, panel in make_panels(comparison).items():
        # The SVG keeps text as text, because the browser has glyphs that matplotlib's font lacks.
        with warnings.catch_warnings(), rc_context({"svg.fonttype": "none"}):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw_panels({title: panel}, 1).savefig(buffer := io.BytesIO(), format="svg")
        images[title] = base64.b64encode(buffer.getvalue()).decode()
    return images

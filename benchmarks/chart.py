"""A bar chart of the headline scenarios, as SVG."""

from html import escape
from statistics import median

from benchmarks.results import Result, figure
from benchmarks.scenario import OURS, Scenario

_WIDTH, _LEFT, _LONGEST, _ROW = 760, 230, 400, 22


def draw(panels: list[tuple[Scenario, dict[str, Result]]]) -> str:
    shapes, y = [], 0
    for scenario, results in panels:
        finished = {label: result for label, result in results.items() if result.units}
        if not finished:
            continue
        unit = next(iter(finished.values())).units[0]
        medians = {label: median(result.values(unit)) for label, result in finished.items()}
        title = scenario.title + ("" if unit.endswith("/s") else " (less is better)")
        y += 2 * _ROW - 10
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(title)}</text>')
        for label, value in medians.items():
            y += _ROW
            shapes += _bar(label, value / max(medians.values()), f"{figure(value)} {unit}", y)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + _ROW}" role="img"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            "<title>potatoq_sa and its peers, median of each benchmark</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(label: str, share: float, caption: str, y: int) -> list[str]:
    length = max(1, round(share * _LONGEST))
    colour = "#b45309" if label.startswith(OURS) else "#94a3b8"
    return [
        f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(label.replace(OURS, "potatoq_sa"))}</text>',
        f'<rect x="{_LEFT}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>',
        f'<text x="{_LEFT + length + 6}" y="{y}">{escape(caption)}</text>',
    ]

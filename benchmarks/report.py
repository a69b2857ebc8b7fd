"""The results as a Markdown table and as a chart."""

from html import escape

from benchmarks.measuring import Measure
from benchmarks.workloads import Workload

Results = dict[Workload, dict[str, Measure]]


def table(results: Results) -> str:
    names = list(dict.fromkeys(name for measures in results.values() for name in measures))
    lines = [["Workload", *(f"{name}: s / CPU s / MB" for name in names), "dlt ÷ Headrace", "Goal"]]
    lines.append(["---"] * len(lines[0]))
    for workload, measures in results.items():
        cells = [str(measures.get(name, "")) for name in names]
        ratio = _ratio(measures) if {"dlt", "headrace"} <= set(measures) else None
        goal = f"{workload.goal:g}×" + ", missed" * bool(ratio and ratio < workload.goal)
        lines.append([workload.title, *cells, f"{ratio:.2f}×" if ratio else "", goal])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results: Results) -> str:
    """An SVG with a pair of bars for each workload."""
    longest = max(m[name].seconds for m in results.values() for name in ("headrace", "dlt"))
    shapes = ['<text x="290" y="18" font-weight="bold">Wall seconds; shorter is better</text>']
    for row, (workload, measures) in enumerate(results.items()):
        top = 32 + row * 38
        shapes.append(
            f'<text x="280" y="{top + 19}" text-anchor="end">{escape(workload.title)}</text>'
        )
        bars = (("headrace", "Headrace", "#0b7285", top), ("dlt", "tuned dlt", "#adb5bd", top + 15))
        for name, label, colour, y in bars:
            seconds = measures[name].seconds
            width = 340 * seconds / longest
            ratio = f" ({_ratio(measures):.1f}×)" * (name == "headrace")
            shapes.append(
                f'<rect x="290" y="{y}" width="{width:.0f}" height="13" fill="{colour}"/>'
            )
            shapes.append(
                f'<text x="{296 + width:.0f}" y="{y + 11}">{label} {seconds:.1f}{ratio}</text>'
            )
    size = f'width="750" height="{38 + len(results) * 38}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        f'<rect {size} fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _ratio(measures: dict[str, Measure]) -> float:
    return measures["dlt"].seconds / measures["headrace"].seconds

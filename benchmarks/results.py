"""Saved samples, and their Markdown table."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.scenario import OURS, Sample, Scenario

RESULTS = Path(__file__).parent / "results"
_INVOKED = datetime.now().isoformat(" ", "seconds")


@dataclass
class Result:
    jobs: int
    samples: list[Sample] = field(default_factory=list)
    error: str = ""
    measured: str = _INVOKED

    @property
    def units(self) -> list[str]:
        return [] if self.error else list(self.samples[0])

    def values(self, unit: str) -> list[float]:
        return [sample[unit] for sample in self.samples]


def _path(scenario: Scenario, scale: float) -> Path:
    return RESULTS / f"scale-{scale:g}" / f"{scenario.name}.json"


def load(scenario: Scenario, scale: float) -> dict[str, Result]:
    """The latest result of each entry that has one, in the scenario's order."""
    path = _path(scenario, scale)
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {entry.label: Result(**saved[entry.label]) for entry in scenario.entries if entry.label in saved}


def save(scenario: Scenario, scale: float, results: dict[str, Result]) -> None:
    merged = {label: asdict(result) for label, result in (load(scenario, scale) | results).items()}
    path = _path(scenario, scale)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(merged, indent=2))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(scenario: Scenario, results: dict[str, Result]) -> str:
    if scenario.side_by_side and not any(result.error for result in results.values()):
        return _side_by_side(scenario, results)
    peers = [entry.label for entry in scenario.entries if entry.contender != OURS and entry.compared]
    latest = max(result.measured for result in results.values())
    comparison = "Times the best peer" if peers else "Of the first"
    lines = [
        f"### {scenario.title}\n",
        f"| Contender | Jobs | Runs | Median | Min to max | {comparison} |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for label, result in results.items():
        name = label if result.measured == latest else f"{label}, measured {result.measured}"
        start = f"| {name} | {f'{result.jobs:,}' if result.jobs else ''} | {len(result.samples)}"
        if result.error:
            lines.append(f"{start} | failed: {result.error.replace('|', '/')} | | |")
        for unit in result.units:
            values = result.values(unit)
            medians = {
                name: median(other.values(unit)) for name, other in results.items() if unit in other.units
            }
            ratio = _ratio(scenario, peers, medians, label, unit)
            spread = f"{figure(min(values))} to {figure(max(values))}"
            lines.append(f"{start} | {figure(medians[label])} {unit} | {spread} | {ratio} |")
    return "\n".join(lines) + "\n"


def _side_by_side(scenario: Scenario, results: dict[str, Result]) -> str:
    lines = [
        f"### {scenario.title}\n",
        f"| Median | {' | '.join(results)} |",
        "|---|" + "--:|" * len(results),
    ]
    for unit in next(iter(results.values())).units:
        medians = (figure(median(result.values(unit))) for result in results.values())
        lines.append(f"| {unit} | {' | '.join(medians)} |")
    return "\n".join(lines) + "\n"


def _ratio(scenario: Scenario, peers: list[str], medians: dict[str, float], label: str, unit: str) -> str:
    value, rivals = medians[label], [medians[peer] for peer in peers if peer in medians]
    if not peers:
        first = medians.get(scenario.entries[0].label)
        return f"{value / first:.0%}" if first and len(medians) > 1 else ""
    if not rivals:
        return ""
    return f"{value / max(rivals) if unit.endswith('/s') else min(rivals) / value:.2f}x"

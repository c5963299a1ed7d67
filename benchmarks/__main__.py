"""python -m benchmarks [SCENARIO...] [--only ours,pgqueuer] [--runs 3] [--scale 0.01]"""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks import chart, environment, results
from benchmarks.catalogue import GROUPS, SCENARIOS
from benchmarks.runner import run_scenario
from benchmarks.scenario import OURS, Scenario
from benchmarks.servers import Servers


def parse() -> argparse.Namespace:
    listing = "\n".join(
        f"  {name}: {' '.join(each.name for each in group)}" for name, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=f"groups:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SCENARIO", help="scenarios, groups or 'all' (default: headline)")
    add("--only", type=lambda names: names.split(","), default=[], help="contenders, such as ours,pgqueuer")
    add("--runs", type=int, default=3, help="of each contender (default: 3)")
    add("--scale", type=float, default=1, help="multiplies the number of jobs")
    add("--minutes", type=float, default=10, help="length of the soak (default: 10)")
    add("--report", action="store_true", help="print the saved results, and measure nothing")
    add(
        "--chart",
        type=Path,
        metavar="SVG",
        help="draw the saved headline results; measures only if told what",
    )
    arguments = parser.parse_args()
    contenders = {entry.contender for scenario in SCENARIOS for entry in scenario.entries}
    names = {"all", *GROUPS, *(scenario.name for scenario in SCENARIOS)}
    for given, known in [(arguments.only, contenders), (arguments.names, names)]:
        if unknown := set(given) - known:
            parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(sorted(known))}.")
    if min(arguments.runs, arguments.scale, arguments.minutes) <= 0:
        parser.error("--runs, --scale and --minutes must be above zero.")
    return arguments


def choose(names: list[str]) -> list[Scenario]:
    return [
        scenario
        for group, scenarios in GROUPS.items()
        for scenario in scenarios
        if {"all", group, scenario.name} & set(names)
    ]


def main() -> int:
    """Fails if one of our own trials does. A peer's failure is only reported."""
    arguments = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    results.RESULTS.mkdir(exist_ok=True)
    measuring = not arguments.report and (arguments.names or not arguments.chart)
    failed = False
    print(f"{environment.describe()}\n- Scale: {arguments.scale:g}. Slower peers get fewer jobs.\n")
    with Servers() as servers:
        for scenario in choose(arguments.names or ["headline" if measuring else "all"]):
            if measuring:
                fresh = run_scenario(scenario, servers, arguments)
                results.save(scenario, arguments.scale, fresh)
                failed |= any(result.error for label, result in fresh.items() if label.startswith(OURS))
            if saved := results.load(scenario, arguments.scale):
                print(results.table(scenario, saved), flush=True)
    if arguments.chart:
        panels = [(scenario, results.load(scenario, arguments.scale)) for scenario in GROUPS["headline"]]
        if not any(saved for _, saved in panels):
            sys.exit(f"No headline results are saved at scale {arguments.scale:g}. Run them first.")
        arguments.chart.write_text(chart.draw(panels))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

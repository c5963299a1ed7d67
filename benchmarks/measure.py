"""Runs one trial in the contender's own interpreter, and saves its samples."""

import json
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.trial import current


def main(path: str) -> None:
    trial = current()
    module, function = path.split(".")
    measure = getattr(import_module(f"benchmarks.scenarios.{module}"), function)
    contender = import_module(f"benchmarks.contenders.{trial.contender}")
    contender.install()
    result = measure(contender, **trial.options)
    samples = result if isinstance(result, list) else [result]
    Path(trial.folder, "samples.json").write_text(json.dumps(samples))


if __name__ == "__main__":
    main(sys.argv[1])

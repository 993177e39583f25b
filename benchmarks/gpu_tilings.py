"""Make the tilings that a GPU kit measured to be fastest the defaults for their target.

It rewrites a file of the GPU back end, which is then to be committed.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from tensormill.pipeline.tuning import WORTH_IT
from tensormill_codegen.targets.gpu.backend import MEASURED


def winners(results: dict[str, Any]) -> dict[tuple[str, str], str]:
    """Return by target and tuning key the tiling that clearly beats the kit's default.

    A bundle with a wrong output counts for nothing, since any of its kernels may be at fault.
    """
    timed = {name: x for name, x in results.items() if "tilings" in x and not x["faults"]}
    ratios: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for build in (x for x in timed.values() if x["workload"] in timed):
        defaults = timed[build["workload"]]["tilings"]
        for key, x in build["tilings"].items():
            if x["tiling"] != defaults[key]["tiling"]:
                ratio = x["seconds"] / defaults[key]["seconds"]
                ratios[build["target"], key][x["tiling"]].append(ratio)
    best = {
        kernel: min((geometric_mean(x), tiling) for tiling, x in by_tiling.items())
        for kernel, by_tiling in ratios.items()
    }
    return {kernel: tiling for kernel, (ratio, tiling) in best.items() if ratio < WORTH_IT}


def adopt(results: Path, defaults: Path) -> int:
    """Add the winners to a file of defaults, and return their number."""
    kept, found = json.loads(defaults.read_bytes()), winners(json.loads(results.read_bytes()))
    for (target, key), tiling in found.items():
        kept.setdefault(target, {})[key] = tiling
    defaults.write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n")
    return len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that the kit's run.py wrote")
    print(f"{adopt(parser.parse_args().results, MEASURED)} new default(s) are in {MEASURED}")


if __name__ == "__main__":
    main()

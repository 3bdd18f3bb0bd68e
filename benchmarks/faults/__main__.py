"""Kills Headroom's parts with SIGKILL while clients work, then checks that nothing was lost, doubled or overbooked.

    python -m benchmarks.faults [--operations 100000] [--embedded] [--unlocked]

The clients submit jobs, book ahead, plan maintenance and change limits, and an agent mirrors a changing Slurm cluster.
It starts a PostgreSQL and a Redis of its own, two web servers, two workers and beat. With `--embedded`, it uses SQLite
and the embedded broker instead. `--unlocked` takes the fleet lock out, to show that the checker can fail.
"""

import argparse
import time

from benchmarks.faults.run import run

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--operations", type=int, default=100_000)
parser.add_argument("--kill-every", type=int, default=2500, help="Operations between two kills.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--embedded", action="store_true")
parser.add_argument("--unlocked", action="store_true")
options = parser.parse_args()
began = time.monotonic()
report = run(**vars(options))
print(f"{options.operations:,} operations and {report.kills.total()} kills in {time.monotonic() - began:.0f} s.")
tables = {"Answers": report.answers, "Killed": report.kills, "Checked": report.checked, "Promises": report.promises}
for title, counts in tables.items():
    print(f"{title}: " + ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())))
print(*report.faults[:10], f"{len(report.faults):,} faults.", sep="\n")
raise SystemExit(bool(report.faults))

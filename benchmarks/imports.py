"""Measures an import of many nodes through the API, beside adding nodes one request at a time.

    python -m benchmarks.imports [--nodes 15000]

It starts a server on SQLite, or on a new database of the PostgreSQL server in DATABASE_URL.
"""

import argparse
import time

from tests.support.server import serving

SINGLES = 200


def sheet(nodes: int, cpu: int) -> bytes:
    rows = (f"n{number},{cpu},512,3500,8,r{number // 40},A100" for number in range(nodes))
    return "\n".join(["name,cpu,ram,disk,gpu,rack,gpu-model", *rows]).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=15_000)
    nodes = parser.parse_args().nodes
    with serving() as server:
        api = server.client(server.token("root", "operator"))
        node = {
            "capacity": {"cpu": 64, "ram": 512, "disk": 3500, "gpu": 8},
            "labels": {"rack": "r", "gpu-model": "A100"},
        }
        api.post("nodes/", json=node | {"name": "warm-up"}).raise_for_status()
        began = time.perf_counter()
        for number in range(SINGLES):
            api.post("nodes/", json=node | {"name": f"single{number}"}).raise_for_status()
        single = (time.perf_counter() - began) / SINGLES
        print(f"POST nodes/: {single * 1000:.1f} ms a node")
        for title, cpu, dry_run in (
            ("dry run", 64, 1),
            ("all new", 64, 0),
            ("repeated", 64, 0),
            ("all changed", 32, 0),
        ):
            file, began = sheet(nodes, cpu), time.perf_counter()
            reply = api.post("import/nodes/", params={"dry_run": dry_run}, content=file, timeout=600)
            took = time.perf_counter() - began
            counts = reply.raise_for_status().json()["changes"]["nodes"]
            print(f"{title}: {took:.1f} s, {single * nodes / took:.0f} times the rate of POST nodes/, {counts}")


if __name__ == "__main__":
    main()

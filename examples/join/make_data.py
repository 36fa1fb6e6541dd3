#!/usr/bin/env python3
"""Writes made-up customers, as a spreadsheet saves them, and their orders beside this script."""

import csv
import gzip
import json
import random
from pathlib import Path

CITIES = ["Lagos", "São Paulo", "Washington, D.C.", "Zürich", "東京", "'s-Hertogenbosch", "Perth"]
here = Path(__file__).parent
random.seed(1)

with open(here / "customers.csv", "w", newline="", encoding="utf-8-sig") as customers:
    rows = csv.writer(customers)
    rows.writerow(["id", "address", "city"])
    rows.writerows([id, f'Flat {id}\n"The Old Mill", back door', random.choice(CITIES)] for id in range(5000))

with gzip.open(here / "orders.jsonl.gz", "wt") as orders:
    for order in range(100_000):
        print(
            json.dumps({"order": order, "customer": random.randrange(5100), "cents": random.randrange(10_000)}),
            file=orders,
        )

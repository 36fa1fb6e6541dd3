"""Counts and adds up the orders of each city."""

import csv
import sys
from collections import Counter

orders: Counter[str] = Counter()
cents: Counter[str] = Counter()
for row in csv.DictReader(sys.stdin):
    orders[row["city"]] += 1
    cents[row["city"]] += int(row["cents"])

out = csv.writer(sys.stdout, lineterminator="\n")
out.writerow(["city", "orders", "cents"])
out.writerows([city, orders[city], cents[city]] for city in sorted(orders))

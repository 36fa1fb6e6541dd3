"""Gives each order on stdin the city of its customer."""

import csv
import json
import os
import sys

with open(os.environ["GANGWAY_INPUT_CUSTOMERS"], newline="", encoding="utf-8") as customers:
    cities = {row["id"]: row["city"] for row in csv.DictReader(customers)}

out = csv.writer(sys.stdout)
out.writerow(["city", "cents"])
for order in map(json.loads, sys.stdin):
    if (city := cities.get(str(order["customer"]))) is not None:
        out.writerow([city, order["cents"]])

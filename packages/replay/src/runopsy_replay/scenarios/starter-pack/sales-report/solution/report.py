import csv
import sys
from collections import Counter
from decimal import Decimal

totals = Counter()
with open(sys.argv[1], encoding="utf-8-sig", newline="") as file:
    for row in csv.DictReader(file):
        totals[row["region"]] += int(Decimal(row["amount"].replace(",", "")) * 100)
for region, total in sorted(totals.items()):
    print(region, total)

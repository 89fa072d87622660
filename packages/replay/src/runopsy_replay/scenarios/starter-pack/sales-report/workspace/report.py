import sys

with open(sys.argv[1], encoding="utf-8") as file:
    header, *lines = file.read().splitlines()
totals = {}
for line in lines:
    row = dict(zip(header.split(","), line.split(","), strict=False))
    totals[row["region"]] = totals.get(row["region"], 0) + round(float(row["amount"]) * 100)
for region in sorted(totals):
    print(region, totals[region])

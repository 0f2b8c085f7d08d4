"""Writes a made-up workbook of last year's offers, and next week's customers.

python -m examples.campaign            # campaign.xlsx and new.csv
python -m examples.campaign FILE.csv   # outcomes.csv: those decisions, a week later
"""

import csv
import datetime
import sys

import numpy as np
import openpyxl

HEADER, OFFERS = ["Customer", "Region", "Visit date", "Spend", "Age"], ["None", "Voucher", "Gift"]
random = np.random.default_rng(0)


def customers(count):
    for number in range(count):
        date = datetime.date(2025, 1, 1) + datetime.timedelta(int(random.integers(365)))
        age = int(random.integers(18, 80)) if random.random() < 0.8 else None
        spend = f"€{random.lognormal(6, 1):,.2f}"
        yield [f"{number:05}", str(random.choice(["North", "South", "West"])), date, spend, age]


def profit(region, date, age, offer):
    """Vouchers work on weekends, and gifts in the south or on those who give no age."""
    gains = [0, 12 * (date.weekday() > 4) - 3, 8 * (region == "South" or not age) - 4]
    return round(20 + gains[OFFERS.index(offer)] + random.normal(0, 8), 2)


def write_tables():
    book = openpyxl.Workbook()
    for row in (["Offers in 2025"], [], [*HEADER, "Offer", "Profit"]):
        book.active.append(row)
    for row in customers(5000):
        offer = str(random.choice(OFFERS))
        book.active.append([*row, offer, profit(*row[1:3], row[4], offer)])
    with open("campaign.xlsx", "xb") as file:
        book.save(file)
    with open("new.csv", "x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *customers(1000)])


def fill_in(name):
    with open(name, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    for row in rows:
        row.append(profit(row[1], datetime.date.fromisoformat(row[2]), row[4], row[5]))
    with open("outcomes.csv", "x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*header, "Profit"], *rows])


if __name__ == "__main__":
    fill_in(sys.argv[1]) if sys.argv[1:] else write_tables()

"""Prints a CSV of simulated impressions, for those who follow the tutorial with no log at hand."""

import math
import random

ROWS = 100_000


def main() -> None:
    draw = random.Random(0)
    eagerness = [draw.gauss(0, 1) for _ in range(500)]
    appeal = [draw.gauss(0, 1) for _ in range(200)]
    print("time,user_id,item_id,country,price,click")
    for row in range(ROWS):
        user, item = draw.randrange(len(eagerness)), draw.randrange(len(appeal))
        price = round(draw.lognormvariate(2.5, 0.8), 2)
        odds = math.exp(eagerness[user] + appeal[item] - 0.5 * math.log1p(price))
        click = int(draw.random() < odds / (1 + odds))
        country = ["de", "fr", "jp", "us"][user % 4]
        print(f"{1_767_225_600 + row},u{user},i{item},{country},{price},{click}")


if __name__ == "__main__":
    main()

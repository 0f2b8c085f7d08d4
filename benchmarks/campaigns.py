"""Made-up campaigns whose best policy is known, in which a category, an empty cell and a weekday
each matter."""

import numpy as np
import pandas as pd

OFFERS = ["None", "Voucher", "Free shipping", "Gift"]
REGIONS = ["North", "South", "East", "West", "Centre", "Islands"]
COLUMNS = {"action": "Offer", "reward": "Profit"}
COLUMNS["observation"] = ["Region", "Visit date", "Spend", "Age", "Device", "Visits", "Score"]


class Campaign:
    """The seed decides which offer suits whom. The last three observations change no decision."""

    def __init__(self, seed, noise=10.0):
        self.random, self._noise = np.random.default_rng(seed), noise
        self._by_region = self.random.normal(0, 3, (len(REGIONS), len(OFFERS)))
        self._favoured = self.random.permutation(len(OFFERS))
        self._habit = self.random.integers(len(OFFERS), size=(len(REGIONS), 2))

    def customers(self, count):
        random = self.random
        days = pd.to_timedelta(random.integers(365, size=count), "D")
        age = np.where(random.random(count) < 0.2, np.nan, random.integers(18, 80, count))
        return pd.DataFrame(
            {
                "Customer": [f"{x:05}" for x in range(count)],
                "Region": random.choice(REGIONS, count, p=[0.3, 0.25, 0.2, 0.12, 0.08, 0.05]),
                "Visit date": pd.Timestamp("2025-01-01") + days,
                "Spend": random.lognormal(5, 1.2, count).round(2),
                "Age": age,
                "Device": random.choice(["phone", "tablet", "laptop"], count),
                "Visits": random.poisson(3, count),
                "Score": random.normal(600, 80, count).round(),
            }
        )

    def means(self, table):
        """[rows, offers]."""
        spend = (np.log(table["Spend"].to_numpy()) - 5) / 1.2
        means = 20 + (5 * spend + 0.5 * table["Visits"].to_numpy())[:, None]
        means = means + self._by_region[_places(table["Region"], REGIONS)]
        first, second, third, _ = self._favoured
        means[:, first] += 8 * table["Age"].isna().to_numpy()
        means[:, second] += 8 * (table["Visit date"].dt.weekday >= 5).to_numpy() - 1
        means[:, third] += 4 * np.tanh(spend)
        return means

    def habits(self, table, preference):
        """[rows, offers]: a logged policy that takes one offer with that probability."""
        usual = self._habit[_places(table["Region"], REGIONS), 1 * (table["Spend"] > 150)]
        rest = (1 - preference) / (len(OFFERS) - 1)
        return np.where(np.eye(len(OFFERS), dtype=bool)[usual], preference, rest)

    def logs(self, count, preference=0.25):
        table = self.customers(count)
        drawn = self.random.random((count, 1)) > self.habits(table, preference).cumsum(1)
        return self.with_outcomes(table.assign(Offer=np.array(OFFERS)[drawn.sum(1).clip(max=3)]))

    def with_outcomes(self, table):
        noise = self.random.normal(0, self._noise, len(table))
        return table.assign(Profit=(self.values(table, table["Offer"]) + noise).round(2))

    def values(self, table, offers):
        return self.means(table)[np.arange(len(table)), _places(offers, OFFERS)]

    def share_of_gain(self, table, offers):
        """Of the way from the best single offer to the best policy."""
        means = self.means(table)
        single = means.mean(0).max()
        return float((self.values(table, offers).mean() - single) / (means.max(1).mean() - single))


def boosted_trees(logs, table):
    """The offers of gradient-boosted trees, one for each, with early stopping."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    def inputs(rows):
        date, words = (
            rows["Visit date"].dt,
            {"Region": REGIONS, "Device": ["phone", "tablet", "laptop"]},
        )
        codes = [_places(rows[name], known) for name, known in words.items()]
        return np.column_stack(
            [*codes, date.weekday, date.dayofyear, rows[["Spend", "Age", "Visits", "Score"]]]
        )

    values = []
    for offer in OFFERS:
        own = logs[logs["Offer"] == offer]
        trees = HistGradientBoostingRegressor(
            max_depth=3,
            max_iter=300,
            categorical_features=[0, 1],
            early_stopping=True,
            random_state=0,
        )
        values.append(trees.fit(inputs(own), own["Profit"]).predict(inputs(table)))
    return np.array(OFFERS)[np.argmax(values, 0)]


def _places(words, known):
    return pd.Index(known).get_indexer(np.asarray(words, object))

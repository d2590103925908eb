"""
9. From views to purchases
==========================

A shop logs many views, fewer carts and still fewer purchases. Here the model learns what each is
worth for the next purchase. :ref:`kinds` is the introduction.

**The shop is simulated**, because we know of no real funnel that installs from a package. Its
figures show how the model works, and not how well it will do on yours.
"""

# %%
# A funnel
# --------
# Each customer browses two of ten shelves. A sixth of the views lead to a cart, and some carts are
# bought days later. The odd-numbered items look as good as the others, but seldom sell.

import numpy as np

from sk_isrank import EventRecommender, ISRank
from sk_isrank.model_selection import TimeSplit, backtest
from sk_isrank.plotting import plot_backtest

try:
    import matplotlib.pyplot as plt
    import pandas as pd
except ImportError as error:
    raise SystemExit(f'{error}. Install the extra: pip install ".[tutorials]"') from None

rng, size = np.random.default_rng(0), 30_000
users = rng.integers(1000, size=size)
items = 50 * ((users + rng.integers(2, size=size)) % 10) + rng.integers(50, size=size)
views = pd.DataFrame({"user": users, "item": items, "day": rng.uniform(0, 60, size)})
carts = views.sample(frac=1 / 6, random_state=0).eval("day = day + 0.01")
buys = carts[rng.random(len(carts)) < np.where(carts["item"] % 2, 0.2, 0.8)]
buys = buys.assign(day=buys["day"] + rng.exponential(4, len(buys)))

events = pd.concat({"view": views, "cart": carts, "buy": buys}, names=["event"])
events = events.reset_index(level=0).query("day < 60")
dislikes = pd.DataFrame({"event": "dislike", "user": [0], "item": [2], "day": [1.0]})
events = pd.concat([events, dislikes], ignore_index=True)
print(events["event"].value_counts())

# %%
# Name the target
# ---------------
# There is no weight to set. The summary says what each other kind adds to the NDCG of held-out
# purchases. "Own events" is the baseline to beat: whatever the customer looked at lately.

ranker = ISRank(iterations=10, random_state=0)
model = EventRecommender(ranker, time="day", kind="event", target="buy", negative="dislike")
print(model.fit(events).summary().query("list == 'new'").to_string())

# %%
# In your cart
# ------------
# Only a purchase makes an item "already liked", so a list may hold what was viewed or left in a
# cart. ``explain`` names the kind.

today = {"user": 0, "item": [4, 6, 6], "event": ["view", "view", "cart"], "day": 60.0}
lists = model.partial_fit(pd.DataFrame(today)).recommend(0, N=3)
print(lists.to_string())
print(model.explain(lists.head(1), N=2).dropna().to_string())

# %%
# The customer buys that item, and dislikes the other. Neither is offered again. The disliked one
# also stays out of the lists that allow a customer's own items.

later = {"user": 0, "item": [6, 4], "event": ["buy", "dislike"], "day": 60.1}
print(model.partial_fit(pd.DataFrame(later)).recommend(0, N=3).to_string())

# %%
# A visitor's events have kinds too.

print(model.recommend_for_history([100, 102, 104], N=3, kinds=["view", "cart", "buy"]).to_string())

# %%
# A backtest
# ----------
# It takes the target from the models, so only purchases are hits. A model without ``kind`` takes a
# view for a purchase. It then leaves out the very items that are about to be bought.

models = {"with kinds": model, "all as one": EventRecommender(ranker, time="day")}
table = backtest(models, events, TimeSplit(time="day", cuts=[50, 55]))

known = table.query("metric == 'ndcg' and users == 'known'")
print(known.pivot(index="model", columns="split", values="value").round(3))
plot_backtest(known)
plt.show()

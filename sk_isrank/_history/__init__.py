"""Users' histories: pairs of a user and an item, their times, and the baskets in order."""

"""``EventRecommender``: the tables of ``_tables`` around the model of an ``ISRank``."""

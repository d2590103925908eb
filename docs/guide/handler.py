import json
from urllib.parse import parse_qs

from sk_isrank import EventRecommender, warm_up

warm_up()
model = EventRecommender.load("model.npz")


def app(environ, start_response):
    """Answer ``GET /?user=ann`` with ten items. An unknown user gets the popular ones."""
    users = parse_qs(environ.get("QUERY_STRING", "")).get("user", [])
    if len(users) != 1:
        start_response("400 Bad Request", [("Content-Type", "text/plain")])
        return [b"Pass one user."]
    items = model.recommend(users[0])[model.item].tolist()
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(items).encode()]

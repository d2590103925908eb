import json
from urllib.parse import parse_qs

from sk_isrank import EventRecommender, warm_up

warm_up()
model = EventRecommender.load("model.npz")
# A query holds text, and the model's ids may be numbers or UUIDs.
known_users = {str(user): user for user in model.user_ids_.tolist()}


def app(environ, start_response):
    """Answer ``GET /?user=ann`` with ten items. An unknown user gets the popular ones."""
    users = parse_qs(environ.get("QUERY_STRING", "")).get("user", [])
    if len(users) != 1:
        start_response("400 Bad Request", [("Content-Type", "text/plain")])
        return [b"Pass one user."]
    user = known_users.get(users[0], known_users.get(f"{users[0]}.0"))
    lists = model.recommend_for_history([]) if user is None else model.recommend(user)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(lists[model.item].tolist(), default=str).encode()]

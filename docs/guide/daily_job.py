from sk_isrank import EventRecommender


def run(path, new_events, erased_users, withdrawn_items):
    model = EventRecommender.load(path)
    model.partial_fit(new_events)

    model.forget(users=erased_users, items=withdrawn_items)
    model.save(path)

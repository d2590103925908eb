"""Users' tables, matrices and ids, checked, and the events that a model keeps of them."""

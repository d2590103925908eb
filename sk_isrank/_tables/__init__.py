"""Read users' tables and write answers: columns, ids, times and cells. It knows no model."""

"""Users' own functions, and the data that they read."""

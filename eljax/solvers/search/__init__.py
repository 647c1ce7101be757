"""The global search, which decides where the local solver starts and which answer stands."""

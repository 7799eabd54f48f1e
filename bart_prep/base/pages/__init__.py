"""How `compare` and `inspect` show their results: as an HTML page with charts, and as tables on a terminal."""

"""The formats that have fields, other than JSON Lines, and the folders that they come in."""

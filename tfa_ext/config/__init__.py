"""Reading gin files as people write them, and describing what was bound."""

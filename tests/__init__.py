"""Tests. `toys` holds tiny tasks whose best behaviour is known."""

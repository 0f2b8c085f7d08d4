"""What every layer shares: errors, limits, seeds, shapes, and how parts are configured."""

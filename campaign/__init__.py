"""The fault campaign: real commands meet seeded faults, and the next run must end right."""

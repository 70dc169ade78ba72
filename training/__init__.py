"""Regenerates all tuned constants and network weights from seeded synthetic problems."""

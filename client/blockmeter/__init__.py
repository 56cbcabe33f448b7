"""The client of a blockmeter service."""

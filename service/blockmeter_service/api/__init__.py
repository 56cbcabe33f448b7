"""The HTTP API. Each file of routes has one router; app.py puts them behind the token."""

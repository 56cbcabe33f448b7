"""The dashboard: static files, which the API serves as they are."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")

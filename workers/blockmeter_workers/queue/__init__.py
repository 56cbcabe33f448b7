"""The ledger, the Celery app and its tasks."""

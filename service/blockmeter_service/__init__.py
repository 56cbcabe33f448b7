"""The HTTP API, the dispatcher and the local stack."""

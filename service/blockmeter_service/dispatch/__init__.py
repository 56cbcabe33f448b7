"""Moves rows from disk into the ledger, and results from the ledger to disk."""

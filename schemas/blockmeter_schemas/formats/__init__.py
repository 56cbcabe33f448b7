"""File formats: `reading` turns a user's file into rows, and `writing` turns results into an export."""

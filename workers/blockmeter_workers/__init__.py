"""Everything that runs on a measuring core."""

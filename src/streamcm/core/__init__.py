"""The layer under the accumulators: encoding, counting, formulas and checksummed files."""

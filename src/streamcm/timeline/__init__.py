"""Window × model × segment × the counts of a matrix and of a score histogram."""

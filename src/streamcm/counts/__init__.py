"""Rows, the cells that they are summed into, and the formulas that read counts."""

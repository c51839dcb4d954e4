"""One model of counts and delays, which expected values and alarms both read.

docs/model.md has its formulas.
"""

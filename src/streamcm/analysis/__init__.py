"""Answers to the questions that follow the metrics."""

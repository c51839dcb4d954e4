"""Pictures of matrices and of metrics over time. `plot()` methods import them lazily."""

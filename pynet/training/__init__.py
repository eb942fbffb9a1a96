"""What `fit`, `evaluate` and `predict` do: from users' data to compiled steps, and the loop."""

"""What a policy or a world model is shown: a live screen, a dataset's row, or a prediction."""

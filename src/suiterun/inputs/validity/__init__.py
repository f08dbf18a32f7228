"""What reads a model's inputs, and so which values are valid for them."""

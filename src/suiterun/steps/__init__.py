"""`steps`: runs a model with state, such as a decoder, step by step."""

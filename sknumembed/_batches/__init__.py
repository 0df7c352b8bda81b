"""Cut encoded data into batches of tensors, for training and for prediction."""

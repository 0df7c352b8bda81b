"""Write a fitted estimator to a file of our own, or to ONNX."""

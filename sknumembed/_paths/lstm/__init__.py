"""The LSTM that reads documents and columns of events."""

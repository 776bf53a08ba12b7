"""The graph engine: networks as pure functions of one flat vector, and cheap calls into TensorFlow."""

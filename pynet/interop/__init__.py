"""The files of other tools: Keras's, in both directions, and ONNX."""

"""The model file: its field tables, its validation and its migrations; and ONNX export."""

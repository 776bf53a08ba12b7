"""A regular package, since tf2onnx installs a folder of this name whose modules would hide ours."""

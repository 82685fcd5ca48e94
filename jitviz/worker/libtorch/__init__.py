"""Calls TorchScript from a C++ program, for runtime=libtorch."""

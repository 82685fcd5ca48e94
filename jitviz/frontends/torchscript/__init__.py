"""The rules, edits and dialect of TorchScript."""

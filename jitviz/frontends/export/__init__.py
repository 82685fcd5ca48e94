"""The rules and edits of torch.export, and the reader of its files."""

"""The rules and edits of torch.compile."""

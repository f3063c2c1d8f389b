"""Trace a torch model with `torch.export`. Start with `trace.trace`."""

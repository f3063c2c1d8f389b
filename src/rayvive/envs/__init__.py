"""Making environments, and adapting those written for gym or an old gymnasium."""

"""`rayvive serve`: an agent behind HTTP. The client carries the state, so the server keeps none."""

"""Turn a user's model class into a step graph, by running it once on the real framework.

Start with `sources.ModelFile`. It sends requests to a `worker` process, where `capture` does the tracing.
"""

"""Brings a whole old project onto the real old Ray: `install` makes a stack, and `docker` an image.

Both start from `plan.plan_project`. It reads the folder (`project`, `declarations`, `source`), chooses the
stack (`release`), and for each machine picks the requirements (`selection`) and their versions (`resolver`,
`index`, `lock`). Nothing is imported here, since `smoke` runs without the `stacks` extra.
"""

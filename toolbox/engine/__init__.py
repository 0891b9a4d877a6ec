"""The runner, its train step and hooks, and the processes that they run in."""

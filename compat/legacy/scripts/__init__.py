"""Fixes for scripts. They wrap what a script calls, and look at who is calling."""

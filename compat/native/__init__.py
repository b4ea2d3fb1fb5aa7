"""Mechanisms for running an upstream model and for reading its caches.

Nothing here decides how a model is run. The probes try these mechanisms on a twin, and the adapters
use the ones that passed, so the code that was measured is the code that runs.
"""

"""Code that runs in another interpreter: standard library only, Python 3.8, relative imports only.

A probe is a module with `run(request)`. It observes and emits facts; judging them is the checks' job.
"""

"""Every node of a job at once, over ssh or Slurm. A node needs only a Python: it is sent the probes."""

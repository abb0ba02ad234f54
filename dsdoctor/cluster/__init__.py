"""Examines all nodes of a job at once, over ssh or Slurm. A node needs only Python, because we send it the probes."""

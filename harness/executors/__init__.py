"""The code that carries out a plan: in this process, in parallel, or on a Slurm cluster.

`runner` divides the plan into steps, and `worker` fits and measures.
"""

"""Slurm's topology files, from the nodes that placement reads."""

"""The twin run: one stream of workloads and faults, played with the annotation and without."""

"""Routes TPU and GPU workloads to the first listed pool that has room."""

"""What is wrong with a cluster, judged from a survey of it."""

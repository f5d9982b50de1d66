"""Benchmarks of the product as shipped, beside its peers. All load goes to loopback."""

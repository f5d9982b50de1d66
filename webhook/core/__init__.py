"""The pure evaluator: no I/O, no clock, no mutable globals."""

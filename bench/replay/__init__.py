"""The same jobs under each way of placing them, through the real scheduler and controllers."""

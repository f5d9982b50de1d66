"""What the cluster holds: room, pods, gangs and bookings."""

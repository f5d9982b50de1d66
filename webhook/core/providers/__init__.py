"""What each platform calls its hardware, and what it demands of a pod."""

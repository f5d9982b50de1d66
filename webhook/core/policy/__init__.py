"""RoutingPolicy: its format, and its rules, which both narrow and judge."""

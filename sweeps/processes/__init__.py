"""What the service's helper processes have in common."""

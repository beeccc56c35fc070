"""What a sweep is: its records, their states, its objective and its errors."""

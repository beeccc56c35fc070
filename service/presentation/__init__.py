"""What clients are told: the API's JSON, its errors and its links."""

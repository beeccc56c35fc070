"""The folder that holds a service's state: opening, checking and backing it up."""

"""The pages for people. They read the ledger, and make every change through the API."""

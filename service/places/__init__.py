"""The places that keep sweeps, a service or a home, behind one client."""

"""Keeps the objects of gangs, quotas, reservations and the network up to date. The scheduler makes the decisions."""

"""Incidents and healthy services, staged in real programs, with the right diagnosis of each."""

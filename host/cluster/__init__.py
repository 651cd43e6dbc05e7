"""Spreads a chain over many hosts, with a cluster file and the ranks of an MPI job."""

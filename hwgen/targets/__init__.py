"""Turns a plan into sources and a vendor's project, and reads what the vendor's tools report."""

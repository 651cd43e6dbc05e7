"""Generates a Vitis project for each Alveo card, and Vivado IP for AMD's boards that have no platform."""

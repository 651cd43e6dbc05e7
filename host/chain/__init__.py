"""Turns a batch into the commands and beats that a chain takes, and its reports into a result."""

"""The commands that check a design and the machine."""

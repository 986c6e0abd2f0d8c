"""STRADS and Shotgun."""

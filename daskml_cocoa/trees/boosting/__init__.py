"""Objectives, metrics and the loop over rounds."""

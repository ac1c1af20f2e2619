"""Tasksets from tables of data, as people really save them."""

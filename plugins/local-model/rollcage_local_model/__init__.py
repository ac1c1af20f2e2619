"""A small real model on the CPU, with no key and no torch."""

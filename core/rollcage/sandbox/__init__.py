"""Sandboxes: a runtime supplies the box, the guest runs in it, and the link joins the two sides."""

"""Providers that send token ids and get token ids back, and the codecs that turn conversations into those."""

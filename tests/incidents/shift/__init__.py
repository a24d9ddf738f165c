"""A daemon's shift: healthy services under varying load, and one incident after another."""

"""Values as they are stored: the codec, JSON text, digests and failures."""

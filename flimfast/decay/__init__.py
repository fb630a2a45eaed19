"""Time axes, recordings, instrument responses and the decays that they produce."""

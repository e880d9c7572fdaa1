"""The device operations: one class each, whose objects are its tunings."""

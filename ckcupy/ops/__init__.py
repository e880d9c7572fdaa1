"""Each device operation is one class, and each of its instances is one choice of tuning parameters."""

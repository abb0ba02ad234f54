"""GPUs, their driver, and communication between ranks."""

"""How much of the job could be read, and what follows from that."""

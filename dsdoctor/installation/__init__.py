"""`dsdoctor install`: from nothing to a stack that trains."""

"""`dsdoctor fix`: from findings to a plan, and from a plan to changes that can be undone."""

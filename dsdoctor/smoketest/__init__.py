"""`dsdoctor smoke`: the job's launcher and config, with a tiny model in place of its script."""

"""The half of `build-ops` that runs in dsdoctor: it puts verified libraries into a DeepSpeed package or a wheel."""

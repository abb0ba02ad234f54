"""Problems that others follow from, for `Finding.follows`."""

NO_GPU_CAUSES = (
    "accelerator.cpu-fallback", "accelerator.no-gpu", "cuda.visible-devices", "driver.library-mismatch",
    "driver.missing", "driver.too-old", "torch.cpu-only-build",
)  # fmt: skip
NOT_INSTALLED = ("torch.missing", "deps.deepspeed-missing")

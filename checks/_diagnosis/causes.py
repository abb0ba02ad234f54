"""Problems that others follow from, for `Finding.follows`."""

NO_GPU_CAUSES = (
    "accelerator.bad-variable", "accelerator.cpu-fallback", "accelerator.device-failed", "accelerator.no-gpu",
    "cuda.visible-devices", "driver.library-mismatch", "driver.missing", "driver.too-old",
    "system.address-space-limit", "torch.cpu-only-build",
)  # fmt: skip
NOT_INSTALLED = ("torch.missing", "deps.deepspeed-missing")

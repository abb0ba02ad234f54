"""Fills a prefix from conda-forge with py-rattler, in a process of its own.

Usage: conda_forge.py RATTLER_FOLDER CHANNEL CACHE PREFIX [--no-deps] SPEC...
"""

import asyncio
import importlib
import sys
from pathlib import Path


async def create(channel: str, cache: str, prefix: str, *arguments: str) -> None:
    rattler = importlib.import_module("rattler")
    specs = [argument for argument in arguments if argument != "--no-deps"]
    gateway = rattler.Gateway(cache_dir=Path(cache, "index"))
    records = await rattler.solve([channel], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect())
    if "--no-deps" in arguments:
        records = [record for record in records if record.name.normalized in specs]
    print(f"Fetching {len(records)} packages, {sum(record.size or 0 for record in records) >> 20} MiB", flush=True)
    await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=False)


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    try:
        asyncio.run(create(*sys.argv[2:]))
    except Exception as error:
        sys.exit(f"error: {error}")

"""Will this DeepSpeed job start here, and if not, what exactly do I do? See `check`."""

from importlib import import_module

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dsdoctor.api import check
    from dsdoctor.comparison import diff
    from dsdoctor.debugger.api import review_launch_json, vscode
    from dsdoctor.errors import Changed, UsageError
    from dsdoctor.findings import Finding, Fix, Safety, Status
    from dsdoctor.installation.api import emit_install, install
    from dsdoctor.logs.api import explain
    from dsdoctor.prebuilt.api import build_ops, remove_ops
    from dsdoctor.repair.api import fix, undo
    from dsdoctor.report import NotReady, Report, Verdict
    from dsdoctor.smoketest.api import smoke

__all__ = [
    "Changed",
    "Finding",
    "Fix",
    "NotReady",
    "Report",
    "Safety",
    "Status",
    "UsageError",
    "Verdict",
    "build_ops",
    "check",
    "diff",
    "emit_install",
    "explain",
    "fix",
    "install",
    "remove_ops",
    "review_launch_json",
    "smoke",
    "undo",
    "vscode",
]

if not TYPE_CHECKING:
    _HOMES = {"check": "api", "NotReady": "report", "UsageError": "errors", "Report": "report", "Verdict": "report"}
    _HOMES.update(build_ops="prebuilt.api", remove_ops="prebuilt.api", smoke="smoketest.api")
    _HOMES.update(fix="repair.api", undo="repair.api", Changed="errors")
    _HOMES.update(install="installation.api", emit_install="installation.api", explain="logs.api")
    _HOMES.update(vscode="debugger.api", review_launch_json="debugger.api", diff="comparison")

    def __getattr__(name):
        # On first use, so that `dsdoctor --help` imports none of it.
        if name not in __all__:
            raise AttributeError(f"module 'dsdoctor' has no attribute {name!r}")
        return getattr(import_module(f"dsdoctor.{_HOMES.get(name, 'findings')}"), name)

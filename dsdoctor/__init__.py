"""Will this DeepSpeed job start here, and if not, what exactly do I do? See `check`."""

from importlib import import_module

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dsdoctor.commands.build_ops import build_ops, remove_ops
    from dsdoctor.commands.check import check
    from dsdoctor.commands.diff import diff
    from dsdoctor.commands.explain import explain
    from dsdoctor.commands.fix import fix, undo
    from dsdoctor.commands.install import emit_install, install
    from dsdoctor.commands.smoke import smoke
    from dsdoctor.commands.vscode import review_launch_json, vscode
    from dsdoctor.errors import Changed, UsageError
    from dsdoctor.findings import Finding, Fix, Safety, Status
    from dsdoctor.report import NotReady, Report, Verdict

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
    _NAMES_BY_MODULE = {
        "commands.build_ops": ("build_ops", "remove_ops"),
        "commands.check": ("check",),
        "commands.diff": ("diff",),
        "commands.explain": ("explain",),
        "commands.fix": ("fix", "undo"),
        "commands.install": ("emit_install", "install"),
        "commands.smoke": ("smoke",),
        "commands.vscode": ("review_launch_json", "vscode"),
        "errors": ("Changed", "UsageError"),
        "findings": ("Finding", "Fix", "Safety", "Status"),
        "report": ("NotReady", "Report", "Verdict"),
    }

    def __getattr__(name):
        # On first use, so that `dsdoctor --help` imports none of it.
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"dsdoctor.{module}"), name)
        raise AttributeError(f"module 'dsdoctor' has no attribute {name!r}")

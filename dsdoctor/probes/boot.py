"""The script that starts a probe: `python boot.py`, with a JSON request on the first line of stdin."""

import os
import sys

if sys.version_info[:2] < (3, 8):
    sys.exit("dsdoctor: too old: Python " + sys.version.split()[0])

# The job gets its working folder first on the path. We note that path, but import nothing from that folder.
_folder = os.path.dirname(os.path.abspath(__file__))
_workdir = os.path.realpath(os.getcwd())
_job_path = list(sys.path)
if os.path.realpath(sys.path[0]) == os.path.realpath(_folder):
    _job_path[0] = _workdir
    del sys.path[0]
if not _workdir.endswith(("-packages", os.path.dirname(os.__file__))):
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _workdir]
_preloaded = list(sys.modules)

_package = type(sys)("_dsdoctor_probes")
_package.__path__ = [_folder]
sys.modules[_package.__name__] = _package
__import__("_dsdoctor_probes.supervisor", fromlist=["main"]).main(job_path=_job_path, preloaded=_preloaded)

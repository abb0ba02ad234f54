"""As sitecustomize: kills a run, and its installer, just before their Nth change to the file system."""

import os
import signal
import sys

CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.symlink", "os.chmod", "subprocess.Popen")
COUNTER = os.open(os.environ["KILL_COUNTER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
os.environ.setdefault("KILL_VICTIM", str(os.getpid()))


def count(event, arguments):
    if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        os.write(COUNTER, b".")
        if os.fstat(COUNTER).st_size == int(os.environ["KILL_AT"]):
            os.kill(int(os.environ["KILL_VICTIM"]), int(os.environ["KILL_SIGNAL"]))
            if int(os.environ["KILL_SIGNAL"]) == signal.SIGKILL:
                os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(count)

"""Starts a configuration through the real debugpy adapter, as an editor does, and prints each rank that stops.

Usage: debug_client.py LAUNCH_JSON SOURCE LINE
"""

import json
import os
import re
import socket
import subprocess
import sys
import threading

launch_json, source, line = sys.argv[1:]


def resolved(text):
    text = text.replace("${workspaceFolder}", os.getcwd())
    return re.sub(r"\$\{env:(\w+)\}", lambda found: os.environ.get(found[1], ""), text)


def session(reader, writer, request, arguments):
    sent = 0

    def send(command, **arguments):
        nonlocal sent
        sent += 1
        body = json.dumps({"seq": sent, "type": "request", "command": command, "arguments": arguments}).encode()
        writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.flush()

    send("initialize", adapterID="debugpy", linesStartAt1=True, columnsStartAt1=True, pathFormat="path")
    while header := reader.readline():
        reader.readline()
        message = json.loads(reader.read(int(header.split()[1])))
        body = message.get("body") or {}
        match message.get("event") or message["command"]:
            case "initialize":
                send(request, **arguments)
            case "initialized":
                send("setBreakpoints", source={"path": os.path.abspath(source)}, breakpoints=[{"line": int(line)}])
                send("configurationDone")
            case "debugpyAttach":
                stream = socket.create_connection((body["connect"]["host"], body["connect"]["port"])).makefile("rwb")
                threading.Thread(target=session, args=(stream, stream, "attach", body), daemon=True).start()
            case "stopped":
                thread = body["threadId"]
                send("stackTrace", threadId=thread)
            case "stackTrace":
                send("evaluate", expression="__import__('os').environ['RANK']", frameId=body["stackFrames"][0]["id"])
            case "evaluate":
                os.write(1, f"STOPPED {body['result']}\n".encode())
                send("continue", threadId=thread)
            case "output":
                sys.stderr.write(body["output"])
            case "exited" if request == "launch":
                return body["exitCode"]
    return 1


with open(launch_json, encoding="utf-8") as file:
    configuration = json.loads(resolved(file.read()))["configurations"][0]
adapter = subprocess.Popen([sys.executable, "-m", "debugpy.adapter"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
status = session(adapter.stdout, adapter.stdin, "launch", configuration)
adapter.kill()
os._exit(status)

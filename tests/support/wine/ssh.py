"""An ssh.exe that hands its arguments and streams to the real ssh. conda-forge has no OpenSSH for Windows."""

import contextlib
import importlib.metadata
import json
import socket
import subprocess
import threading

from tests.support.wine.environments import write_launcher

_CLIENT = """
import json, os, socket, sys, threading

def main():
    streams = [socket.create_connection(("127.0.0.1", PORT)) for _ in range(3)]
    streams[0].sendall(json.dumps(sys.argv[1:]).encode() + b"\\n")
    def send():
        while data := sys.stdin.buffer.raw.read(1 << 16):
            streams[0].sendall(data)
        streams[0].shutdown(socket.SHUT_WR)
    def receive(source, destination):
        while data := source.recv(1 << 16):
            destination.buffer.write(data)
            destination.flush()
    threading.Thread(target=send, daemon=True).start()
    errors = threading.Thread(target=receive, args=(streams[2], sys.stderr))
    errors.start()
    receive(streams[1], sys.stdout)
    errors.join()
    os._exit(streams[0].recv(1)[0])
"""


@contextlib.contextmanager
def relayed_ssh(windows, sshd):
    """Put it on that machine's PATH, for one login at a time. Yields the arguments of each."""
    listener, logins = windows.serve(_listening()), []
    folder = windows.drive_c / "OpenSSH"
    folder.mkdir()
    (folder / "relay.py").write_text(_CLIENT.replace("PORT", str(listener.getsockname()[1])))
    write_launcher(folder / "ssh.exe", windows.python, importlib.metadata.EntryPoint("ssh", "relay:main", ""))
    windows.set(PYTHONPATH=folder).path.append(folder)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                feed, out, err = (listener.accept()[0] for _ in range(3))
                with feed, feed.makefile("rb", buffering=0) as first:
                    logins.append(json.loads(first.readline()))
                    with out, err:
                        code = subprocess.call([sshd.bin / "ssh", *logins[-1]], stdin=feed, stdout=out, stderr=err)
                    feed.sendall(bytes([code % 256]))

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield logins
    finally:
        listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def _listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener

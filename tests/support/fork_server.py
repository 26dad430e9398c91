"""A process that has imported hitrun, and forks a child for each command. Imports are most of a short run's cost."""

import functools
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import time

_MESSAGE_SIZE = 64 << 10
# The loader and Python read these as a process starts, so a forked child cannot have its own.
_READ_AT_START = ("LD_", "PYTHON", "LANG", "LC_", "TZ", "GLIBC_", "MALLOC_")


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class _Server:
    def __init__(self):
        self.settings = _read_at_start(os.environ)
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Python sets up sys.stdout for what it finds, which for each child will be a pipe.
            command = [sys.executable, __file__, str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=subprocess.PIPE)

    def answer(self):
        message = self.line.recv(_MESSAGE_SIZE)
        assert message, "the fork server has ended; see its stderr"
        return int(message)


_server = functools.cache(_Server)


def stop():
    if _server.cache_info().currsize:
        _server().line.close()
        _server().process.communicate()
        _server.cache_clear()


def run(words, folder, env, timeout):
    """The exit code, stdout and stderr of `python -m hitrun WORDS`, or None if that needs a true start."""
    server, request = _server(), pickle.dumps((words, str(folder), env))
    if _read_at_start(env) != server.settings or len(request) > _MESSAGE_SIZE:
        return None
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    socket.send_fds(server.line, [request], writers)
    for writer in writers:
        os.close(writer)
    pid = server.answer()
    try:
        outputs = _read_all(readers, time.monotonic() + timeout)
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        for reader in readers:
            os.close(reader)
        server.line.send(b"reap")
        code = server.answer()
    return code, *(each.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n") for each in outputs)


def _read_all(readers, deadline):
    outputs = {reader: bytearray() for reader in readers}
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ)
        while selector.get_map():
            assert time.monotonic() < deadline, "hitrun did not end"
            for key, _ in selector.select(1):
                if data := os.read(key.fd, 1 << 16):
                    outputs[key.fd] += data
                else:
                    selector.unregister(key.fd)
    return outputs.values()


def _serve(line):
    """Returns only in a child, with its request and its pipes."""
    while True:
        request, pipes, _, _ = socket.recv_fds(line, _MESSAGE_SIZE, 2)
        if not request:
            sys.exit()
        pid = os.fork()
        if not pid:
            return pickle.loads(request), pipes
        for pipe in pipes:
            os.close(pipe)
        line.send(b"%d" % pid)
        line.recv(_MESSAGE_SIZE)  # Until the child is reaped, its id can name no other process.
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _main():
    del sys.path[0]
    for module in pkgutil.walk_packages(importlib.import_module("hitrun").__path__, "hitrun."):
        if module.name != "hitrun.__main__":
            importlib.import_module(module.name)
    gc.freeze()  # Or each child's collector would copy every page.
    with socket.socket(fileno=int(sys.argv[1])) as line:
        (words, folder, env), pipes = _serve(line)
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, folder)
    sys.argv[1:] = words
    runpy.run_module("hitrun", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()

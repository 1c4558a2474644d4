"""A stdio server whose every word is the test's: it joins its pipes to the test's socket."""

import os
import socket
import sys
import threading

test = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
test.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def hear():
    while data := os.read(0, 1 << 16):
        test.sendall(data)
    os._exit(0)


threading.Thread(target=hear, daemon=True).start()
while data := test.recv(1 << 16):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
os._exit(3)

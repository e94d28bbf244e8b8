"""Workers that use plain sockets. `talker.py SCENE` plays one of the functions below."""

import contextlib
import hashlib
import os
import socket
import sys
import threading
import time

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MARKER = b"gradients-of-a-secret-model"


def address_of(rank):
    return f"127.77.0.{rank + 1}", int(os.environ["MASTER_PORT"]) + rank


def wait_until(condition):
    while not (value := condition()):
        time.sleep(0.02)
    return value


def try_dialling(address):
    try:
        return socket.create_connection(address)
    except ConnectionRefusedError:
        return None


def pair_up():
    """The last rank dials the one before it. Any others only wait."""
    if RANK == WORLD_SIZE - 1:
        return wait_until(lambda: try_dialling(address_of(RANK - 1)))
    if RANK == WORLD_SIZE - 2:
        return socket.create_server(address_of(RANK)).accept()[0]
    sys.exit()


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def echo():
    """One side sends and half-closes. The other answers with a hash of all that came."""
    connection = pair_up()
    sent = MARKER * 200_000
    if RANK == WORLD_SIZE - 1:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        print("intact:", read_all(connection) == hashlib.sha256(sent).digest())
    else:
        received = read_all(connection)
        print("received a true start:", sent.startswith(received))
        connection.sendall(hashlib.sha256(received).digest())


def pour():
    """Both sides send numbered blocks until the file `enough` appears, and check what comes."""
    connection = pair_up()
    filling = hashlib.shake_128().digest(100_003)

    def block(number):
        return number.to_bytes(8, "little") + filling

    def send():
        count = 0
        with contextlib.suppress(ConnectionError):
            while not os.path.exists("enough"):
                connection.sendall(block(count))
                count += 1
            connection.sendall(b"%d" % count)
            connection.shutdown(socket.SHUT_WR)

    sender = threading.Thread(target=send)
    sender.start()
    count = 0
    with connection.makefile("rb") as stream:
        while (got := stream.read(len(block(0)))) == block(count):
            count += 1
    sender.join()
    print("whole and in order:", got == b"%d" % count)


def gush():
    """The last rank sends without end. The other only reads, so no write can take its error."""
    connection = pair_up()
    try:
        while RANK == WORLD_SIZE - 1:
            connection.sendall(MARKER * 4000)
        while connection.recv(1 << 16):
            pass
        print("came to a clean end")
    except ConnectionError:
        print("was told of the reset")


def idle():
    connection = pair_up()
    print("connected")
    if RANK == WORLD_SIZE - 1:
        wait_until(lambda: os.path.exists("go"))
        connection.sendall(b"still here")
    else:
        print(connection.recv(100).decode() or "the other end has gone")


def stream():
    """Talks without pause in the first attempt, and once in any other."""
    connection = pair_up()
    print("connected")
    while os.environ["DTRAIN_ATTEMPT"] == "1":
        connection.sendall(b"x")
        connection.recv(1)
        time.sleep(0.01)


def crowd():
    """As NCCL does, opens many connections at once before any is accepted."""
    count = 200
    server = socket.create_server(address_of(RANK), backlog=count + 1)
    target = address_of((RANK + 1) % WORLD_SIZE)
    outgoing = [wait_until(lambda: try_dialling(target)) for _ in range(count)]
    for number, connection in enumerate(outgoing):
        connection.sendall(b"%d" % number)
        connection.shutdown(socket.SHUT_WR)
    numbers = {int(read_all(server.accept()[0])) for _ in range(count)}
    print("heard", len(numbers))
    for connection in outgoing:
        read_all(connection)


def abandon():
    """Each side sends until it blocks and never reads. Then one closes, with input unread."""
    connection = pair_up()
    connection.settimeout(1)
    try:
        with contextlib.suppress(TimeoutError):
            while True:
                connection.sendall(MARKER * 1000)
        connection.settimeout(None)
        if RANK == 0:
            connection.sendall(MARKER * 1_000_000)
    except ConnectionError:
        print("was told of the reset")


def cut_short():
    """A sender that closes with input unread loses its last data, which must not look whole."""
    size = 20 << 20
    server = socket.create_server(address_of(0)) if RANK == 0 else None
    for _ in range(12):
        data, control = (
            server.accept()[0] if server else wait_until(lambda: try_dialling(address_of(0)))
            for _ in range(2)
        )
        with data, control:
            if not server:
                control.recv(1)
                data.sendall(bytes(size))
                continue
            data.settimeout(0.1)
            with contextlib.suppress(TimeoutError):
                data.sendall(bytes(size))
            data.settimeout(None)
            control.sendall(b"g")
            try:
                print("whole" if len(read_all(data)) == size else "silently cut")
            except ConnectionError:
                print("reset")


def trespass():
    """Once the mesh is known to work, tries the port of a program that is no worker."""
    connection = pair_up()
    if RANK == 1:
        print("let in:", bool(try_dialling((address_of(0)[0], int(sys.argv[2])))))
    else:
        connection.recv(1)


globals()[sys.argv[1]]()

"""A cable with a delay, for kernels without netem: python relay.py SECONDS A B

It passes Ethernet frames between the interfaces A and B.
"""

import socket
import sys
import threading
import time
from queue import SimpleQueue

ETH_P_ALL, SOL_PACKET, PACKET_VNET_HDR, PACKET_IGNORE_OUTGOING = 3, 263, 15, 23


def attach(interface):
    raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    # With this header, frames stay up to 64 kB long and need no checksums, so Python keeps up.
    raw.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    raw.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
    raw.bind((interface, ETH_P_ALL))
    return raw


def receive(source, frames):
    while True:
        frame = source.recv(1 << 17)
        frames.put((time.monotonic(), frame))


def send(frames, sink, delay):
    while True:
        arrived, frame = frames.get()
        if (early := arrived + delay - time.monotonic()) > 0:
            time.sleep(early)
        sink.send(frame)


def main(delay, *interfaces):
    ends = [attach(interface) for interface in interfaces]
    for source, sink in (ends, ends[::-1]):
        frames = SimpleQueue()
        threading.Thread(target=receive, args=(source, frames)).start()
        threading.Thread(target=send, args=(frames, sink, float(delay))).start()
    print(flush=True)  # the cable is plugged in


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Private networks that nothing outside can reach. They need Linux, `unshare`, `ip` and `tc`."""

import json
import logging
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
from distributed import Client, LocalCluster

from benchmarks.runtime import relay

HUB = "10.77.0.1"


def isolate():
    """Start this script again in a network namespace with only loopback, unless it is in one."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        script = 'ip link set lo up && exec "$@"'
        os.execvp("unshare", ["unshare", "-rn", "sh", "-c", script, "sh", *sys.orig_argv])


def _shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def _start(stack, command):
    """A process that lasts as long as the stack, once it has printed a line to say it is ready."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, **pipes))
    stack.callback(process.kill)
    process.stdout.readline()
    return process


def count_bytes():
    """Bytes sent and received so far: by the client and scheduler, and then by each worker."""
    counters = psutil.net_io_counters(pernic=True)
    listing = subprocess.check_output(["ip", "-json", "link", "show", "master", "hub"])
    ports = [counters[link["ifname"]] for link in json.loads(listing)]
    # The client's messages to the scheduler go by loopback, where they count once.
    hub = counters["hub"].bytes_sent + counters["lo"].bytes_sent, counters["hub"].bytes_recv
    return [hub, *((port.bytes_recv, port.bytes_sent) for port in ports)]


@contextmanager
def linked_cluster(n_workers, megabits=None, delay=0.0):
    """Workers in namespaces of their own, each behind a link of this speed in both directions.

    A packet takes `delay` seconds from one worker to another, and half of that to the scheduler and
    the client, which sit on the switch. Call `isolate` first.
    """
    shape = f"tc qdisc add dev {{}} root tbf rate {megabits}mbit burst 32kb latency 100ms"
    shape = shape if megabits else "true"
    with ExitStack() as stack:
        _shell(f"ip link add hub type bridge; ip addr add {HUB}/24 dev hub; ip link set hub up")
        stack.callback(_shell, "ip link del hub")
        options = {"dashboard_address": None, "silence_logs": logging.ERROR}
        options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        local = stack.enter_context(LocalCluster(n_workers=0, host=HUB, **options))
        for number in range(n_workers):
            host = f"10.77.0.{number + 2}"
            inside = (
                f"echo; read _; ip link set lo up; ip addr add {host}/24 dev wire; "
                f"ip link set wire up; {shape.format('wire')}; "
                f"exec {sys.executable} -m distributed.cli.dask_worker {local.scheduler_address} "
                f"--host {host} --nthreads 1 --memory-limit 9GB --no-dashboard --no-nanny"
            )
            worker = _start(stack, ["unshare", "-n", "sh", "-ec", inside])
            port = f"port{worker.pid}"
            if delay:
                ends = f"far{worker.pid}", f"near{worker.pid}"
                _shell(
                    f"ip link add {ends[0]} up type veth peer name wire netns {worker.pid}; "
                    f"ip link add {ends[1]} up type veth peer name {port}"
                )
                stack.callback(_shell, f"ip link del {port}")
                _start(stack, [sys.executable, relay.__file__, str(delay / 2), *ends])
            else:
                _shell(f"ip link add {port} type veth peer name wire netns {worker.pid}")
            _shell(f"ip link set {port} master hub up; {shape.format(port)}")
            worker.stdin.write(b"\n")
            worker.stdin.flush()
        client = stack.enter_context(Client(local))
        client.wait_for_workers(n_workers, timeout=300)
        yield client

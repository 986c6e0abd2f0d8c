"""Private networks that nothing outside can reach. They need Linux, `unshare`, `ip` and `tc`."""

import json
import logging
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil
from distributed import Client, LocalCluster

from benchmarks.runtime import relay

HUB = "10.77.0.1"


def isolate():
    """Start this script again in a network namespace with only loopback, unless it is in one."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        script = 'ip link set lo up && exec "$@"'
        os.execvp("unshare", ["unshare", "-rnm", "sh", "-c", script, "sh", *sys.orig_argv])


def _shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def _start(stack, command, environment=None):
    """A process that lasts as long as the stack, once it has printed a line to say it is ready."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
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


class Host(NamedTuple):
    name: str
    address: str  # its worker's, as the scheduler knows it
    pid: int
    port: str  # its end of the switch


class Switch:
    """A scheduler on a bridge, and workers on hosts of their own. Call `isolate` first.

    A host has its own name, address and temporary folder, and its worker advertises the name. Its
    link has this speed in both directions. A packet takes `delay` seconds from one worker to
    another, and half of that to the scheduler and the client.
    """

    def __init__(self, megabits=None, delay=0.0, tls=False):
        shape = f"tc qdisc add dev {{}} root tbf rate {megabits}mbit burst 32kb latency 100ms"
        self._shape, self._delay, self._tls = shape if megabits else "true", delay, tls
        self.hosts = []

    def __enter__(self):
        with ExitStack() as stack:
            _shell(f"ip link add hub type bridge; ip addr add {HUB}/24 dev hub; ip link set hub up")
            stack.callback(_shell, "ip link del hub")
            names = stack.enter_context(tempfile.NamedTemporaryFile("w"))
            known = (f"10.77.0.{number} host{number}" for number in range(1, 255))
            print("127.0.0.1 localhost", *known, sep="\n", file=names, flush=True)
            _shell(f"mount --bind {names.name} /etc/hosts")
            stack.callback(_shell, "umount /etc/hosts")
            self._scratch = stack.enter_context(tempfile.TemporaryDirectory())
            self._cluster = stack.enter_context(
                LocalCluster(
                    n_workers=0,
                    host=HUB,
                    security=self._tls or None,
                    dashboard_address=None,
                    silence_logs=logging.ERROR,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                )
            )
            self._workers = stack.enter_context(ExitStack())
            self.client = stack.enter_context(Client(self._cluster))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_hosts(self, count, options="", **environment):
        """Start workers with these further options and variables, and wait until they join."""
        hosts = [self._add_host(options, environment) for _ in range(count)]
        deadline = time.monotonic() + 300
        while {host.address for host in hosts} - self.client.nthreads().keys():
            if time.monotonic() > deadline:
                raise TimeoutError("The workers did not join.")
            time.sleep(0.1)
        return hosts

    @contextmanager
    def cut(self, *hosts):
        """Drop every packet between these hosts. They still reach all the others."""

        def isolate_ports(state):
            for host in hosts:
                _shell(f"ip link set {host.port} type bridge_slave isolated {state}")

        isolate_ports("on")
        try:
            yield
        finally:
            isolate_ports("off")

    def _add_host(self, options, environment):
        number, scheme = len(self.hosts) + 2, "tls" if self._tls else "tcp"
        name, ip, port = f"host{number}", f"10.77.0.{number}", f"port{number}"
        address = f"{scheme}://{ip}:8789"
        inside = (
            f"echo; read _; hostname {name}; mount -t tmpfs tmpfs {shlex.quote(self._scratch)}; "
            f"ip link set lo up; ip addr add {ip}/24 dev wire; ip link set wire up; "
            f"{self._shape.format('wire')}; "
            f"exec {sys.executable} -m distributed.cli.dask_worker "
            f"{self._cluster.scheduler_address} --listen-address {address} "
            f"--contact-address {scheme}://{name}:8789 --nthreads 1 --memory-limit 9GB "
            f"--no-dashboard --no-nanny {options}"
        )
        variables = {**os.environ, **self._credentials(), "TMPDIR": self._scratch, **environment}
        worker = _start(self._workers, ["unshare", "-nmu", "sh", "-ec", inside], variables)
        if self._delay:
            far, near = f"far{number}", f"near{number}"
            _shell(
                f"ip link add {far} up type veth peer name wire netns {worker.pid}; "
                f"ip link add {near} up type veth peer name {port}"
            )
            _start(self._workers, [sys.executable, relay.__file__, str(self._delay / 2), far, near])
            self._workers.callback(_shell, f"ip link del {far}")
        else:
            _shell(f"ip link add {port} type veth peer name wire netns {worker.pid}")
        self._workers.callback(_shell, f"ip link del {port}")
        _shell(f"ip link set {port} master hub up; {self._shape.format(port)}")
        worker.stdin.write(b"\n")
        worker.stdin.flush()
        self.hosts.append(Host(name, address, worker.pid, port))
        return self.hosts[-1]

    def _credentials(self):
        """As Dask's settings, since the hosts share no files with the client."""
        if not self._tls:
            return {}
        security, prefix = self._cluster.security, "DASK_DISTRIBUTED__COMM__TLS__"
        return {
            f"{prefix}CA_FILE": security.tls_ca_file,
            f"{prefix}WORKER__CERT": security.tls_worker_cert,
            f"{prefix}WORKER__KEY": security.tls_worker_key,
        }


@contextmanager
def linked_cluster(n_workers, megabits=None, delay=0.0):
    """A current client of workers on a `Switch`."""
    with Switch(megabits, delay) as switch:
        switch.add_hosts(n_workers)
        yield switch.client

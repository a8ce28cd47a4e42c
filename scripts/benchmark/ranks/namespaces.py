"""Two network namespaces with one virtual cable between them. It takes root, and `ip`."""

import json
import os
import subprocess
from contextlib import ExitStack

_CABLE = "ranks0"
# MPICH would find that the ranks share a machine, and use shared memory.
OVER_THE_CABLE = {
    "MPIR_CVAR_NOLOCAL": "1",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": _CABLE,
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": _CABLE,
    "GLOO_SOCKET_IFNAME": _CABLE,
}


def _ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def two_namespaces(stack: ExitStack) -> list[str]:
    """They end with `stack`."""
    names = first, second = [f"jtvm-{os.getpid()}-{number}" for number in range(2)]
    for name in names:
        _ip("netns", "add", name)
        stack.callback(_ip, "netns", "delete", name)
    _ip("-n", first, "link", "add", _CABLE, "type", "veth", "peer", _CABLE, "netns", second)
    for number, name in enumerate(names, 1):
        _ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", _CABLE)
        for device in (_CABLE, "lo"):
            _ip("-n", name, "link", "set", device, "up")
    return names


def bytes_sent(namespace: str) -> int:
    (cable,) = json.loads(_ip("-n", namespace, "-json", "-statistics", "link", "show", _CABLE))
    return int(cable["stats64"]["tx"]["bytes"])

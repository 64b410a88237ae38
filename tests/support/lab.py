"""Hosts that run sshd, each with its own network, processes, home and /tmp."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.running import wait_until

LAPTOP = "10.77.0.1"
_BOOT = """
until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip addr add $2/24 dev eth0; ip link set eth0 up; ip route add default via $3
mount --bind $1/passwd /etc/passwd; mount --bind $1/tmp /tmp
mount -t tmpfs tmpfs /run; mkdir /run/sshd
/usr/sbin/sshd -D -f $1/sshd_config -E $1/sshd.log &
wait
"""


@contextlib.contextmanager
def lab(*addresses):
    """A folder with `key`, and a folder named after each address."""
    root = Path(tempfile.mkdtemp(dir="/var/tmp"))  # each host hides the real /tmp
    for key in ("key", "host_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True
        )
    _ip("link add lab type bridge", f"addr add {LAPTOP}/24 dev lab", "link set lab up")
    hosts = [_boot(root, address) for address in addresses]
    try:
        for address in addresses:
            wait_until(lambda address=address: _answers(address), 30)
        yield root
    except BaseException:
        for log in root.glob("*/tmp/ray/session_2*/logs/monitor.*"):
            print(log, log.read_text()[-4000:])
        raise
    finally:
        for host in hosts:
            host.kill()
            host.wait()
        _ip("link del lab")
        shutil.rmtree(root, ignore_errors=True)


def _boot(root, address):
    home = root / address
    (home / "tmp").mkdir(parents=True)
    (home / ".bash_profile").write_text("source ~/.bashrc\n")
    others = [
        line
        for line in Path("/etc/passwd").read_text().splitlines()
        if not line.startswith("root:")
    ]
    (home / "passwd").write_text("\n".join([f"root:x:0:0::{home}:/bin/bash", *others, ""]))
    (home / "sshd_config").write_text(
        f"HostKey {root}/host_key\nAuthorizedKeysFile {root}/key.pub\nStrictModes no\nUsePAM yes\n"
        "PermitRootLogin prohibit-password\nPasswordAuthentication no\nPidFile none\n"
    )
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    host = subprocess.Popen([*unshare, "bash", "-ec", _BOOT, "boot", home, address, LAPTOP])
    wait_until(
        lambda: Path(f"/proc/{host.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    )
    link = f"to{address.rpartition('.')[2]}"
    _ip(
        f"link add {link} type veth peer name eth0 netns {host.pid}",
        f"link set {link} master lab up",
    )
    return host


def _ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def _answers(address):
    with socket.socket() as connection:
        connection.settimeout(1)
        return connection.connect_ex((address, 22)) == 0

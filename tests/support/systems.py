"""Run a command as a user who is not root, on a kernel that lacks what containers and macOS lack.

python tests/support/systems.py SYSTEM COMMAND ...
"""

import ctypes
import errno
import os
import platform
import struct
import sys

SYSTEMS = ("namespaces", "landlock", "bare")
USER = 12345
_UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
_CREATE_RULESET = 444
_DENIED = {"namespaces": [], "landlock": [_UNSHARE], "bare": [_UNSHARE, _CREATE_RULESET]}
_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def command_on(system, *words, small_folder=None):
    """`small_folder` becomes a disk of 2 MB, which takes root or a user namespace."""
    return [sys.executable, __file__, system, str(small_folder or ""), *map(str, words)]


def give_away(folder):
    for path in [folder, *folder.rglob("*")] if os.geteuid() == 0 else ():
        os.lchown(path, USER, USER)


def _checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source, target, kind=b"", flags=0, options=b""):
    _checked(_libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, options))


def _enter_mount_namespace():
    user, group = os.geteuid(), os.getegid()
    _checked(_libc.unshare(_NEW_MOUNTS | (0x10000000 if user else 0)))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _mount("", "/", flags=_RECURSIVE | _PRIVATE)


def _open_the_way_to(paths):
    """Root's Python may lie in its home. In this namespace only, others get to see that much."""
    for path in sorted(paths):
        parts = path.split("/")
        for count in range(2, len(parts)):
            folder = "/".join(parts[:count])
            if not os.stat(folder).st_mode & 0o001:
                wanted = {p.split("/")[count] for p in paths if p.startswith(folder + "/")}
                kept = {name: os.open(f"{folder}/{name}", os.O_PATH) for name in wanted}
                _mount("tmpfs", folder, b"tmpfs", 0, b"mode=755")
                for name, descriptor in kept.items():
                    os.mkdir(f"{folder}/{name}")
                    _mount(f"/proc/self/fd/{descriptor}", f"{folder}/{name}", flags=_BIND)


def _deny(numbers):
    """With a seccomp filter, as Docker does."""
    steps = [struct.pack("HBBI", 0x20, 0, 0, 0)]
    for number in numbers:
        steps += [struct.pack("HBBI", 0x15, 0, 1, number)]
        steps += [struct.pack("HBBI", 6, 0, 0, 0x50000 | errno.EPERM)]
    steps += [struct.pack("HBBI", 6, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(steps))
    _checked(_libc.prctl(38, 1, 0, 0, 0))
    _checked(_libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0))


if __name__ == "__main__":
    system, small_folder, *command = sys.argv[1:]
    if os.geteuid() == 0 or small_folder:
        _enter_mount_namespace()
    if os.geteuid() == 0:
        project = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        own = (sys.base_prefix, sys.prefix, project, os.path.dirname(os.environ["HOME"]))
        _open_the_way_to([os.path.realpath(each) for each in own])
    if small_folder:
        _mount("tmpfs", small_folder, b"tmpfs", 0, b"size=2m,mode=1777")
    if os.geteuid() == 0:
        os.chdir(os.getcwd())
        os.setgroups([])
        os.setgid(USER)
        os.setuid(USER)
    _deny(_DENIED[system])
    os.execv(command[0], command)

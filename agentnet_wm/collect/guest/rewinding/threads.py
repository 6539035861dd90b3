"""Stopping another process's thread on x86-64, setting its registers, and having it make a system call."""

import ctypes
import os
import struct
from pathlib import Path
from typing import NamedTuple

_PTRACE, _CLONE, _EXIT = 101, 56, 60
_CONTINUE, _DETACH, _TO_SYSTEM_CALL, _SEIZE, _INTERRUPT = 7, 17, 24, 0x4206, 0x4207
_GET_REGISTERS, _SET_REGISTERS, _GET_MASK, _SET_MASK = 0x4204, 0x4205, 0x420A, 0x420B
_FOLLOW_CLONES, _ANY_THREAD, _CLONED, _INTERRUPTED = 8, 0x40000000, 3, 128
_GENERAL, _VECTOR = 1, 0x202
_LAYOUT = "27q"  # user_regs_struct, and these are places in it
_RESULT, _CALL, _PLACE, _STACK, _OWN_STORAGE, _ARGUMENTS = 10, 15, 16, 19, 21, (14, 13, 12, 7, 9, 8)
_CALL_SIZE, _RED_ZONE = 2, 128  # of the instruction, and what a function may use below its stack
_TO_BE_REPEATED = (-4, -512, -513, -514, -516)  # EINTR and the kernel's own ERESTART codes
_AS_A_THREAD = 0x250F00  # CLONE_VM, FS, FILES, SIGHAND, THREAD, SYSVSEM and CHILD_CLEARTID
_ID_OFFSET = 0x2D0  # where glibc keeps a thread's id in its storage

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


class AtWork(Exception):
    """Something is under way, so this is no moment to save or to restore."""


class Changed(Exception):
    """In a way that cannot be put back."""


class Registers(NamedTuple):
    general: tuple[int, ...]
    """They are about to make a system call."""
    vector: bytes
    blocked_signals: bytes

    @property
    def id_address(self) -> int:
        return self.general[_OWN_STORAGE] + _ID_OFFSET


class Thread:
    """It stands still from `stop` until `resume`."""

    registers: Registers
    """What it will go on with."""

    def __init__(self, number: int) -> None:
        self.number, self._signal = number, 0

    def stop(self) -> None:
        self._trace(_SEIZE, 0, _FOLLOW_CLONES)
        self._trace(_INTERRUPT)
        if (status := self._wait()) >> 16 != _INTERRUPTED:
            self._signal = status >> 8 & 0xFF
            raise AtWork("a signal is on its way")
        general = list(struct.unpack(_LAYOUT, self._read(_GENERAL)))
        if general[_CALL] < 0 or general[_RESULT] not in _TO_BE_REPEATED:
            raise AtWork("a program is running")
        # The kernel would go on with the wait from notes of its own, which cannot be saved. So it begins again.
        general[_RESULT], general[_CALL], general[_PLACE] = general[_CALL], -1, general[_PLACE] - _CALL_SIZE
        self._trace(_GET_MASK, 8, mask := bytearray(8))
        self.registers = Registers(tuple(general), self._read(_VECTOR), bytes(mask))

    def resume(self) -> None:
        if hasattr(self, "registers"):
            self._write(_GENERAL, struct.pack(_LAYOUT, *self.registers.general))
            self._write(_VECTOR, self.registers.vector)
            self._trace(_SET_MASK, 8, self.registers.blocked_signals)
        self._trace(_DETACH, 0, self._signal)

    def call(self, number: int, *arguments: int | bytes) -> int:
        """One argument may be bytes, which it gets by their address."""
        self._aim(number, *(self._lent(each) if isinstance(each, bytes) else each for each in arguments))
        stops = 0
        while stops < 2:  # as it enters the call, and as it leaves
            self._trace(_TO_SYSTEM_CALL)
            stops += self._wait() >> 16 != _CLONED
        if -4096 < (result := int(struct.unpack(_LAYOUT, self._read(_GENERAL))[_RESULT])) < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def write(self, address: int, data: bytes) -> None:
        with Path(f"/proc/{self.number}/mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def end(self) -> None:
        self._aim(_EXIT, 0)
        self._trace(_CONTINUE)
        self._wait()

    def sibling(self, registers: Registers) -> "Thread":
        """A new thread of the same process, which will go on from those."""
        thread = Thread(self.call(_CLONE, _AS_A_THREAD, 0, 0, registers.id_address))
        thread._wait()
        thread.registers = registers
        return thread

    def _lent(self, data: bytes) -> int:
        self.write(address := self.registers.general[_STACK] - _RED_ZONE - len(data) - 1, data + b"\0")
        return address

    def _aim(self, number: int, *arguments: int) -> None:
        general = list(self.registers.general)
        for place, value in ((_RESULT, number), *zip(_ARGUMENTS, arguments, strict=False)):
            general[place] = value
        self._write(_GENERAL, struct.pack(_LAYOUT, *general))
        self._trace(_SET_MASK, 8, b"\xff" * 8)  # no handler may run meanwhile

    def _read(self, kind: int) -> bytes:
        return self._exchange(_GET_REGISTERS, kind, bytes(1 << 14))

    def _write(self, kind: int, data: bytes) -> None:
        self._exchange(_SET_REGISTERS, kind, data)

    def _exchange(self, request: int, kind: int, data: bytes) -> bytes:
        room = ctypes.create_string_buffer(data, len(data))
        self._trace(request, kind, span := bytearray(struct.pack("PN", ctypes.addressof(room), len(room))))
        return room.raw[: struct.unpack("PN", span)[1]]

    def _wait(self) -> int:
        return os.waitpid(self.number, _ANY_THREAD)[1]

    def _trace(self, request: int, address: int = 0, data: int | bytes | bytearray = 0) -> None:
        system_call(_PTRACE, request, self.number, address, data)


def system_call(*words: int | bytes | bytearray) -> int:
    """One of our own, for which Python has no function. It may write into a bytearray."""
    if (result := libc.syscall(*map(_argument, words))) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int(result)


def _argument(word: int | bytes | bytearray) -> object:
    if isinstance(word, bytearray):
        return (ctypes.c_char * len(word)).from_buffer(word)
    return ctypes.c_long(word) if isinstance(word, int) else word

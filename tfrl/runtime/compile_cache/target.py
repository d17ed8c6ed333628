"""The machine and settings that a program is compiled for. XLA's own key covers only the graph."""

import contextlib
import hashlib
import os
import platform
import re
import subprocess
from pathlib import Path

import tensorflow as tf

from tfrl.runtime import devices

_VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS")
# The lines of /proc/cpuinfo that name an x86 or Arm processor, and not its present speed.
_PROCESSOR = r"^(?:vendor_id|cpu family|model|model name|stepping|flags|Features|CPU \w+)\s*:.*"
_NVIDIA = Path("/proc/driver/nvidia")


def settings() -> list[object]:
    """The part that a process can change as it runs. XLA splits loops by the thread count."""
    return [
        *map(os.environ.get, _VARIABLES),
        tf.config.threading.get_intra_op_parallelism_threads(),
        devices.allows_xla(),
    ]


def fingerprint() -> str:
    """Equal for two processes if each can run the other's programs, with the same results."""
    parts = [_build(), _processor(), _gpus(), settings()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _build() -> list[object]:
    packages = Path(tf.__file__).parent.parent
    return [
        tf.version.VERSION,
        tf.version.GIT_VERSION,
        tf.version.COMPILER_VERSION,
        sorted(tf.sysconfig.get_build_info().items()),
        sorted(path.name for path in packages.glob("nvidia_*.dist-info")),
    ]


def _processor() -> list[object]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    lines = sorted(set(re.findall(_PROCESSOR, _read(Path("/proc/cpuinfo")), re.M)))
    # Without /proc/cpuinfo the host's name stands in, so that no other machine loads the program.
    return [platform.machine(), cores, lines or platform.node()]


def _gpus() -> list[object]:
    cards = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [*cards, _read(_NVIDIA / "version") or _ask_nvidia_smi()]


def _ask_nvidia_smi() -> list[str]:
    """WSL and some containers have a driver that /proc does not show."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=10
        ).splitlines()
    return []


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""

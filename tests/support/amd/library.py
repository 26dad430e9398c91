"""Building the stand-in's library from driver/."""

import subprocess
from pathlib import Path

from harness import need

_SOURCES = Path(__file__).parent / "driver"
_LIBDRM = Path("/usr/include/libdrm")


def built_library(builds):
    """Built once for each folder of builds."""
    library = builds / "amd-stand-in" / "driver.so"
    if not library.exists():
        need("cc")
        need("libdrm's headers", (_LIBDRM / "amdgpu.h").exists())
        library.parent.mkdir(parents=True, exist_ok=True)
        # linux/kfd_ioctl.h includes drm/drm.h, which Debian has only under libdrm's name.
        (library.parent / "drm").unlink(missing_ok=True)
        (library.parent / "drm").symlink_to(_LIBDRM)
        # glibc declares paths as never null, and some callers pass null all the same.
        flags = ["-D_GNU_SOURCE", "-Wall", "-Wno-nonnull-compare", "-fno-delete-null-pointer-checks"]
        includes = [f"-I{library.parent}", f"-I{_LIBDRM}"]
        command = ["cc", "-shared", "-fPIC", *flags, *includes, *sorted(_SOURCES.glob("*.c")), "-ldl", "-pthread"]
        subprocess.run([*command, "-o", library], check=True)
    return library

"""Building the stand-in's library from driver/."""

from pathlib import Path

from compiling import build_helper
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
        flags = ["-D_GNU_SOURCE", "-fPIC", "-fno-delete-null-pointer-checks"]
        includes = [f"-I{library.parent}", f"-I{_LIBDRM}"]
        build_helper("cc", sorted(_SOURCES.glob("*.c")), library, [*flags, *includes], ["-shared", "-ldl", "-pthread"])
    return library

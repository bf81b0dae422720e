"""The build hook that compiles the sidecar with mypyc when HATCH_BUILD_HOOKS_ENABLE=1.

`python hatch_build.py [PATH...]` prints what mypyc objects to in these files or folders,
without running the C compiler.
"""

import os
import platform
import resource
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# For each process of the build. A module with a huge literal table could otherwise exhaust the machine.
MEMORY_LIMIT = 4 * 2**30
COMPILER_FLAGS = [
    # Nobody can act on warnings about generated C, and gcc takes minutes to look for them.
    *("-w", "-Wno-misleading-indentation"),
    # Otherwise each call, even from one of our functions to another, goes through the dynamic linker's table.
    *("-fvisibility=hidden", "-fno-plt"),
]
# Compiled code takes several times the memory of bytecode, so only what requests pass through is compiled.
INTERPRETED = {"admin", "cli", "collector", "demo", "history", "install", "kube", "tls", "trail"}
INTERPRETED_MODULES = [
    *("__init__.py", "__main__.py", "setup.py"),
    *("gocompat/yaml_writing.py", "support/tables.py"),  # of the other programs
    *(f"webhook/{name}.py" for name in ("client", "connecting", "destinations", "refusals")),  # once a batch
]
# What the log tools run for each event is compiled too, as a second library, which `serve` never maps.
LOG_TOOLS = {
    "history": {"chronology", "gaps", "joining", "listing", "reconstruction", "selection"},
    "history/budget": {"replay", "tally"},
    "history/objects": {"changes", "diffs", "history", "missed", "secrets", "snapshots", "states", "writes"},
    "history/views": {"change_text", "edits", "objects", "tables", "timeline"},
    "trail": {"bodies", "console", "decoding", "merging", "pairing", "scratch", "stretches"},
    "trail/formats": {"event"},
}


def _library_of(source):
    """None if the module is not compiled."""
    # mypyc silently drops the options of a msgspec Struct, so Structs live in these modules.
    holds_structs = source.stem.rpartition("_")[2] == "model" or source == Path("sidecar/audit/event.py")
    if holds_structs or any(map(source.match, INTERPRETED_MODULES)):
        return None
    if source.stem in LOG_TOOLS.get(source.parent.relative_to("sidecar").as_posix(), ()):
        return "sidecar.compiled_log_tools"
    return None if source.parts[1] in INTERPRETED else "sidecar.compiled"


def compiled_sources(root):
    """The modules to compile, as paths relative to the checkout at `root`."""
    sources = (source.relative_to(root) for source in root.glob("sidecar/**/*.py"))
    return sorted(filter(_library_of, sources))


def generate_c(sources, directory):
    """Translates `sources` to C in `directory`, and returns them as setuptools extensions."""
    from mypyc.build import mypycify

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or soft > MEMORY_LIMIT:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, hard))
    extensions = []
    for library, own_sources in groupby(sorted(sources, key=_library_of), _library_of):
        extensions += mypycify(
            # Which `type: ignore` comments are needed depends on the version of Python.
            [f"--cache-dir={os.devnull}", "--no-warn-unused-ignores", *map(str, own_sources)],
            opt_level=os.environ.get("MYPYC_OPT_LEVEL", "2"),  # 3 is larger, and no faster
            debug_level="0",
            target_dir=directory,
            group_name=library,
        )
    return extensions


def _mend_slices_of_bytes(directory):
    """Writes a mended file of mypyc's runtime, for the C compiler to find first.

    The original raises SystemError for a slice of bytes that ends before it starts, such as b[-1:0].
    """
    from mypyc.build import include_dir

    source = Path(include_dir(), "bytes_ops.c").read_text()
    Path(directory, "bytes_ops.c").write_text(mend_slices(source))


def mend_slices(source):
    faulty = "slice_len = endn - startn;"
    if source.count(faulty) != 1:
        raise RuntimeError(
            f"mypyc's bytes_ops.c no longer has `{faulty}` exactly once, so the patch in hatch_build.py does"
            " not apply. If compiled code gives b'' for b'ab'[-1:0], remove the patch, or else adapt it."
        )
    return source.replace(faulty, "slice_len = Py_MAX(endn - startn, 0);")


def _linker_flags():
    """Packs the table of relocations, which would stay in memory. glibc reads that form from 2.36 on."""
    library, release = platform.libc_ver()
    can_unpack = library == "glibc" and tuple(map(int, release.split(".")[:2])) >= (2, 36)
    return ["-Wl,-z,pack-relative-relocs"] if can_unpack else []


class CompileHook(BuildHookInterface):
    """Builds outside the checkout, where a leftover extension would hide later edits to its source."""

    def initialize(self, version, build_data):
        from setuptools import Distribution

        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        extensions = generate_c(compiled_sources(Path(self.root)), self._scratch.name)
        _mend_slices_of_bytes(self._scratch.name)
        for extension in extensions:
            extension.include_dirs.insert(0, self._scratch.name)
            extension.extra_compile_args = [*extension.extra_compile_args, *COMPILER_FLAGS]
            extension.extra_link_args = [*extension.extra_link_args, *_linker_flags()]
        build = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
        build.build_lib, build.build_temp = f"{self._scratch.name}/lib", f"{self._scratch.name}/objects"
        build.parallel = 2  # the large libraries, beside the small module that stands for each source file
        build.ensure_finalized()
        build.run()
        built = {path: os.path.relpath(path, build.build_lib) for path in build.get_outputs()}
        build_data["force_include"] |= built
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()


if __name__ == "__main__":
    paths = sys.argv[1:] or ["sidecar"]
    chosen = [source for source in compiled_sources(Path()) if any(map(source.is_relative_to, paths))]
    if not chosen:
        sys.exit(f"No compiled module is within {', '.join(paths)}.")
    with tempfile.TemporaryDirectory() as scratch:
        generate_c(chosen, scratch)

"""Compiles the kernels. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# `make sanitize` sets this, for kernels that stop at the first bad memory access.
CHECKED = os.environ.get("BART_PREP_SANITIZE") == "1"
# No -march=native: the nodes of a cluster differ from the machine that builds.
FLAGS = ["-O1", "-g", "-fsanitize=address", "-D_GLIBCXX_ASSERTIONS"] if CHECKED else ["-O3", "-g0"]
sources = sorted(Path("bart_prep").rglob("*.pyx"))
# .ci/try-portable.sh sets this, to build the code that other processors than x86 get, in the kernels that have any.
if os.environ.get("BART_PREP_PORTABLE") == "1":
    sources = [source for source in sources if b"__SSE2__" in source.read_bytes()]
    FLAGS.append("-U__SSE2__")

kernels = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        extra_compile_args=["-std=c++17", "-fvisibility=hidden", *FLAGS],
        extra_link_args=FLAGS,
    )
    for source in sources
]
directives = {"language_level": 3, "boundscheck": CHECKED, "wraparound": False, "cdivision": True}

setup(
    ext_modules=cythonize(kernels, build_dir="build/cython", compiler_directives=directives),
    options={"build_ext": {"parallel": min(os.cpu_count() or 1, 8)}},
)

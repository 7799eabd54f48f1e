"""A real browser, for the pages that commands write."""

import os
import shutil
import subprocess

from support import require


def as_the_browser_reads_it(page, scratch):
    """The page's HTML, written out again from the browser's own tree."""
    require(shutil.which("chromium"), "chromium")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", f"--user-data-dir={scratch}", *(f"--disable-{one}" for one in quiet)]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *flags, "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()

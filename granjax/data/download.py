"""Downloads a file, with a progress bar, a checksum and a one-line error message."""

import re
from collections.abc import Callable
from pathlib import Path

from granjax._utils.progress import track_progress

_TIMEOUT_SECONDS = 30
_CREDENTIALS = re.compile(r"[^\s/]+@")  # in a proxy URL


class _ProgressAdapter:
    """Adapts a progress callback to pooch's progress bar interface."""

    def __init__(self, report_progress: Callable[[float], None]) -> None:
        self.report_progress, self.total, self.byte_count = report_progress, 0, 0

    def update(self, count: int) -> None:
        self.byte_count += count
        self.report_progress(self.byte_count / 1024)

    def reset(self) -> None:
        self.byte_count = 0

    def close(self) -> None:
        """Does nothing: `track_progress` closes the bar."""


def download_file(name: str, url: str, sha256: str | None, target: Path) -> None:
    """Saves `url` as `target`, unless that exists. `name` is for progress and error messages."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        with track_progress(f"Downloading {name}, KiB:") as report_progress:
            downloader = pooch.HTTPDownloader(
                progressbar=_ProgressAdapter(report_progress), timeout=_TIMEOUT_SECONDS
            )
            pooch.retrieve(url, sha256, target.name, target.parent, None, downloader)
    except (OSError, ValueError) as error:
        # pooch raises a plain ValueError for a checksum mismatch, and so does a malformed proxy.
        if "does not match the known hash" in str(error):
            raise ValueError(f"{url} has the wrong checksum, and was discarded") from None
        cause = _CREDENTIALS.sub("", f"{type(error).__name__}: {error}")
        raise ValueError(f"cannot download {name} ({cause}); save {url} as {target}") from None

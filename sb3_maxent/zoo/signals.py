"""Handling of SIGTERM as SIGINT, so that a scheduler's stop request saves the model and terminates the workers."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupt_on_sigterm() -> Iterator[threading.Event]:
    """Raise KeyboardInterrupt at the first SIGTERM, and set the yielded event. An existing handler is not replaced."""
    was_received = threading.Event()
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield was_received
        return

    def raise_interrupt(*signal_and_frame: object) -> None:
        # Schedulers often signal both the process and its group. The second signal must not interrupt the save.
        if not was_received.is_set():
            was_received.set()
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, raise_interrupt)
    try:
        yield was_received
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

"""A pool of forked workers that exit with their parent, even if the parent is killed."""

import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context, parent_process


def create_process_pool(worker_count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(worker_count, get_context("fork"), _initialize_worker)


def _initialize_worker() -> None:
    # Ctrl-C signals the whole process group, and only the parent should report it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent does. An orphaned worker would block on its queue indefinitely."""
    if parent := parent_process():
        parent.join()
        os._exit(1)

"""Running one function in a process of its own, so that its memory goes back to the system."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from boxcar.core.errors import BoxcarError, ServerError, UsageError

T = TypeVar("T")


def in_forked_process(work: Callable[[], T], what: str) -> T:
    """Returns the work's result, or raises its error. Call it only before any thread has started.

    Ctrl-C, or this process's death, interrupts the work as Ctrl-C would.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(work, what, sender))
    with sender:
        child.start()
    try:
        outcome: Any = receiver.recv()
    except EOFError:
        child.join()
        outcome = _ending(what, child.exitcode or 0)
    except BaseException:
        child.terminate()
        raise
    finally:
        receiver.close()
        child.join()
    if isinstance(outcome, BaseException):
        raise outcome
    result: T = outcome
    return result


def _ending(what: str, status: int) -> ServerError:
    if status in (-signal.SIGKILL, -signal.SIGTERM):
        return ServerError(f"{what} was killed. It may need more memory.")
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return ServerError(f"{what} crashed ({cause}).")


def _run(work: Callable[[], object], what: str, sender: Connection) -> None:
    def interrupt(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # a second one would cut the clean-up short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        outcome = work()
    except BoxcarError as error:  # not every subclass can be pickled
        outcome = (UsageError if isinstance(error, UsageError) else BoxcarError)(str(error))
    except OSError as error:
        outcome = error
    except (KeyboardInterrupt, MemoryError):  # a parent that was interrupted too does not read this
        outcome = _ending(what, -signal.SIGTERM)
    with suppress(OSError, KeyboardInterrupt):
        sender.send(outcome)


def _stop_with_parent() -> None:
    # Blocked here, so that the work can hold signals back while it changes a repository.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

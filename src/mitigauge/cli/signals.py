"""Makes every polite way of ending a command unwind it, so that nodes are restored or named."""

import signal


def interrupt_on_signals() -> None:
    # SIGINT too, because polars has put in a handler under which a wait is never interrupted.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a lost login is no reason to stop.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
